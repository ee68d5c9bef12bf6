"""Reads a model's inputs and someone's dumps of its tensors from files."""

from __future__ import annotations

import math
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clquant._models._graph import Tensor
from clquant.onnx._file import named_tensor

# Bytes, words and decimal text have no type or shape until their tensor is known.
Dump: TypeAlias = NDArray[Any] | bytes | list[int] | str

_TEXTS = (".csv", ".txt")
_SUFFIXES = (".npy", ".npz", ".bin", ".raw", ".hex", ".pb", *_TEXTS)


def _words(text: str) -> list[int]:
    """As Verilog's $writememh writes them. Some simulators give the address now and then."""
    words: list[int] = []
    for word in re.sub(r"//[^\n]*|/\*.*?\*/", " ", text, flags=re.DOTALL).split():
        if not word.startswith("@"):
            words.append(int(word, 16))
        elif int(word[1:], 16) != len(words):
            raise ValueError(f"it has the address {word} after {len(words)} words")
    return words


def _decimals(text: str, tensor: Tensor) -> NDArray[Any]:
    """As np.savetxt or a loop of printf writes them."""
    fields = re.findall(r"[^\s,;\"]+", re.sub("#.*", "", text))
    try:
        values = np.array(fields, np.float64)
    except ValueError as error:
        raise ValueError(f"the dump of {tensor} must hold only numbers: {error}") from error
    with np.errstate(all="ignore"):
        converted = values.astype(tensor.dtype)
    return converted if tensor.dtype.kind == "f" or np.array_equal(converted, values) else values


def _in_file(path: Path, stem: str) -> dict[str, Dump]:
    suffix = path.suffix.lower()
    try:
        if suffix in (".bin", ".raw"):
            return {stem: path.read_bytes()}
        if suffix == ".hex":
            return {stem: _words(path.read_text("utf-8-sig"))}
        if suffix in _TEXTS:
            return {stem: path.read_text("utf-8-sig")}
        if suffix == ".pb":
            name, values = named_tensor(path.read_bytes())
            return {name or stem: values}
        with path.open("rb") as file:
            found = np.load(file, allow_pickle=False)
            return {stem: found} if isinstance(found, np.ndarray) else dict(found)
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is damaged, or is none of {', '.join(_SUFFIXES)}: {error}"
        ) from error


def read(path: Path, is_wanted: Callable[[str], object]) -> dict[str, Dump]:
    """By the keys of an archive, or by the files' paths within a folder, less their suffixes.
    A text in a folder may be a log, and counts only if its key `is_wanted`."""
    if not path.is_dir():
        return _in_file(path, path.stem)
    dumps: dict[str, Dump] = {}
    for file in sorted(path.rglob("*")):
        inner = file.relative_to(path)
        is_hidden = any(part.startswith(".") for part in inner.parts)
        suffix, key = file.suffix.lower(), inner.with_suffix("").as_posix()
        is_dump = is_wanted(key) if suffix in _TEXTS else suffix in _SUFFIXES
        if is_dump and file.is_file() and not is_hidden:
            found = _in_file(file, key)
            if twice := found.keys() & dumps.keys():
                raise ValueError(f"{path} has two files for {min(twice)!r}")
            dumps |= found
    if not dumps:
        endings = ", ".join(_SUFFIXES)
        raise ValueError(
            f"{path} has no file that ends in {endings}, but for texts that name no tensor"
        )
    return dumps


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name).strip("_")


class Names:
    """Finds a tensor by its name, else by its index, else by its name as a file may have it."""

    def __init__(self, tensors: Sequence[Tensor], others: Iterable[str] = ()) -> None:
        """`others` are names that are known, but have no tensor."""
        self._found: defaultdict[tuple[int, str], list[Tensor | str]] = defaultdict(list)
        named: list[tuple[str, Tensor | str]] = [(name, name) for name in others]
        named += [(name, each) for each in tensors for name in (each.name, *each._aliases)]
        for name, value in named:
            self._found[0, name].append(value)
            self._found[2, _plain(name)].append(value)
        for tensor in tensors:
            self._found[1, str(tensor.index)].append(tensor)

    def get(self, key: str) -> Tensor | str | None:
        ways = (0, key), (1, key.lstrip("0") or key[:1]), (2, _plain(key))
        found = next(filter(None, map(self._found.get, ways)), [])
        if len(set(found)) > 1:
            raise ValueError(
                f"{key!r} may stand for {len(found)} of the model's tensors. Use an index"
            )
        return found[0] if found else None


def typed(dump: Dump, tensor: Tensor) -> NDArray[Any]:
    """Bytes are little-endian. Values with no shape are some inputs' worth, joined."""
    if isinstance(dump, np.ndarray):
        return dump.astype(dump.dtype.newbyteorder("="), copy=False)
    values = _decimals(dump, tensor) if isinstance(dump, str) else _elements(dump, tensor)
    inner = math.prod(tensor.shape[1:])
    return values.reshape(-1, *tensor.shape[1:]) if inner and not values.size % inner else values


def _elements(dump: bytes | list[int], tensor: Tensor) -> NDArray[Any]:
    size = tensor.dtype.itemsize
    if isinstance(dump, list):
        if not all(0 <= word < 256**size for word in dump):
            raise ValueError(f"{tensor} is {tensor.dtype}, but its dump has wider words")
        dump = b"".join(word.to_bytes(size, "little") for word in dump)
    if len(dump) % size:
        raise ValueError(f"{tensor} is {tensor.dtype}, but its dump has {len(dump)} bytes")
    return np.frombuffer(dump, tensor.dtype.newbyteorder("<")).astype(tensor.dtype)
