"""The tensors in a checkpoint's safetensors files."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes, _extras
from clquant.checkpoints._settings import Settings

SINGLE = "model.safetensors"
INDEX = f"{SINGLE}.index.json"
_SHARD = re.compile(r"(.*)-\d+-of-(\d+)\.safetensors")
_TYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": _dtypes.E8M0,
    "C64": "complex64",
}


def stamp_of(file: Path | int) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


class Entry(NamedTuple):
    """Where one tensor lies."""

    path: Path
    stamp: tuple[int, int]
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * _dtypes.named(self.dtype).itemsize

    def row(self, index: int) -> Entry:
        first = self._replace(shape=self.shape[1:])
        return first._replace(offset=self.offset + index * first.nbytes)

    def read(self) -> NDArray[Any]:
        with self.path.open("rb") as file:
            if stamp_of(file.fileno()) != self.stamp:
                raise ValueError(f"{self.path.name} has changed since it was opened. Read it again")
            data = np.fromfile(file, np.uint8, self.nbytes, offset=self.offset)
        return data.view(_dtypes.named(self.dtype)).reshape(self.shape)


def _forms(path: Path) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Each tensor's name, type and shape, from the last in the file to the first."""
    safetensors = _extras.require("safetensors", "checkpoints", "a checkpoint")
    with path.open("rb") as file:
        if file.read(12) == b"version http":
            raise ValueError(f"{path.name} is a pointer of Git LFS. Run git lfs pull")
    try:
        with safetensors.safe_open(os.fspath(path), framework="numpy") as file:
            for name in reversed(file.offset_keys()):
                part = file.get_slice(name)
                if (dtype := part.get_dtype()) not in _TYPES:
                    raise ValueError(f"{name} has the type {dtype}, which clquant does not read")
                yield name, _TYPES[dtype], tuple(part.get_shape())
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path.name} is cut or damaged: {error}") from None


def _entries_in(path: Path) -> dict[str, Entry]:
    """safetensors cannot give NumPy an FP8 tensor. It has checked that the tensors lie end to end
    up to the file's own end, so their sizes give their places."""
    stamp = stamp_of(path)
    entries, offset = {}, stamp[0]
    for name, dtype, shape in _forms(path):
        offset -= math.prod(shape) * _dtypes.named(dtype).itemsize
        entries[name] = Entry(path.absolute(), stamp, offset, dtype, shape)
    return entries


def _indexed(index: Path) -> dict[str, Entry]:
    """As in transformers, a shard's tensor counts even if the index leaves it out."""
    places = Settings.in_file(index).section("weight_map")
    shards: dict[str, dict[str, Entry]] = {}
    entries = {}
    for name, shard in places.values.items():
        if not isinstance(shard, str) or Path(shard).name != shard:
            places.refuse(name, "must name a file beside the index")
        if shard not in shards:
            if not (path := index.with_name(shard)).is_file():
                raise FileNotFoundError(f"{path} is missing. {index.name} lists it")
            shards[shard] = _entries_in(path)
        if name not in shards[shard]:
            raise ValueError(f"{shard} lacks {name}, which {index.name} puts there")
        entries[name] = shards[shard][name]
    return {name: each for shard in shards.values() for name, each in shard.items()} | entries


def _of_shard(shard: Path, index: Path) -> dict[str, Entry]:
    """A layer's tensors may lie in two shards, so one is never read alone."""
    if not index.exists():
        raise ValueError(f"it has {shard.name}, but no {index.name}. Shards need their index")
    entries = _indexed(index)
    if all(each.path.name != shard.name for each in entries.values()):
        raise ValueError(f"{index.name} does not list {shard.name}")
    return entries


def _of_file(path: Path) -> dict[str, Entry]:
    if path.name.endswith(".index.json"):
        return _indexed(path)
    if (shard := _SHARD.fullmatch(path.name)) and int(shard[2]) > 1:
        return _of_shard(path, path.with_name(f"{shard[1]}.safetensors.index.json"))
    return _entries_in(path)


def entries_of(path: Path) -> dict[str, Entry]:
    """Of a folder, or of the model that has the file, shard or index that is named."""
    if path.is_file():
        return _of_file(path)
    for pattern in (SINGLE, INDEX, "*.safetensors.index.json", "*.safetensors"):
        found = sorted(each for each in path.glob(pattern) if not each.name.startswith("."))
        if len(found) == 1:
            return _of_file(found[0])
        if found:
            raise ValueError(
                f"it has {found[0].name} and more, but no {INDEX}. Shards need their index. "
                "If each file is a whole model, give the path of one"
            )
    if other := next(path.glob("*.gguf"), None):
        raise ValueError(f"it has no safetensors file. Give the path of a file such as {other}")
    if other := next(
        (each for end in ("bin", "pt", "pth") for each in path.glob(f"*.{end}")), None
    ):
        raise ValueError(
            f"it has no safetensors file. {other.name} is a pickle, which can run code, so it is "
            "not read. Convert it to safetensors"
        )
    raise FileNotFoundError(f"{path} has no {SINGLE} and no {INDEX}")
