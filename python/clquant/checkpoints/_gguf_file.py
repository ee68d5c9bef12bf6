"""The container: a GGUF file, or the several that llama.cpp splits one into."""

from __future__ import annotations

import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clquant._base import _extras
from clquant.checkpoints._settings import Settings
from clquant.checkpoints._shards import Entry, stamp_of

_ARRAY_HEAD, _LENGTH = struct.Struct("<IQ"), struct.Struct("<Q")


class Stored(NamedTuple):
    """For a block type, the entry's rows are bytes."""

    name: str
    kind: str
    block_bytes: int
    entry: Entry


class Container(NamedTuple):
    metadata: Settings
    """Each array, such as the vocabulary, stands there as `...`."""
    tensors: list[Stored]


def is_gguf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"GGUF" or path.suffix.lower() == ".gguf"


def _reader(gguf: Any, path: Path) -> Any:
    kinds = gguf.GGUFValueType

    class Reader(gguf.GGUFReader):  # type: ignore[misc]
        """It steps over arrays. The package makes an object of each element, which takes seconds
        for a vocabulary, and all of memory if a length is damaged."""

        def _get_field_parts(self, start: int, kind: int) -> Any:
            if self.endianess != gguf.GGUFEndian.LITTLE:
                raise NotImplementedError
            if kind != kinds.ARRAY:
                return super()._get_field_parts(start, kind)
            element, count = _ARRAY_HEAD.unpack_from(data := self.data.data, start)
            end = start + _ARRAY_HEAD.size
            if element in self.gguf_scalar_to_np:
                end += count * np.dtype(self.gguf_scalar_to_np[element]).itemsize
            elif element == kinds.STRING:
                for _ in range(count):
                    end += _LENGTH.size + _LENGTH.unpack_from(data, end)[0]
            else:
                raise ValueError(f"an array has elements of type {element}")
            return end - start, [], [], [kinds.ARRAY]

    return Reader(path)


def _check_places(reader: Any) -> None:
    """As llama.cpp does. A damaged place or size would give a tensor another's bytes."""
    place, alignment = int(reader.data_offset), int(reader.alignment)
    for each in reader.tensors:
        if each.data_offset != place:
            raise ValueError(f"{each.name} does not start where the tensor before it ends")
        place += each.n_bytes + -each.n_bytes % alignment


def _opened(path: Path) -> Container:
    gguf = _extras.require("gguf", "checkpoints", "a GGUF file")
    stamp = stamp_of(path)
    try:
        with np.errstate(over="raise"):
            reader = _reader(gguf, path)
        _check_places(reader)
        fields = reader.fields.items()
        metadata = {name: each.contents() if each.data else ... for name, each in fields}
    except NotImplementedError:
        raise ValueError(f"{path.name} is big-endian. Use gguf-convert-endian on it") from None
    except (ValueError, LookupError, ArithmeticError, struct.error) as error:
        if "GGMLQuantizationType" in str(error):
            raise ValueError(f"{path.name} has a type that gguf lacks: {error}") from None
        raise ValueError(f"{path.name} is cut or damaged: {error}") from None
    tensors = []
    for each in reader.tensors:
        kind, data = each.tensor_type, each.data
        entry = Entry(path.absolute(), stamp, each.data_offset, data.dtype.name, data.shape)
        tensors.append(Stored(each.name, kind.name, gguf.GGML_QUANT_SIZES[kind][1], entry))
    return Container(Settings(metadata, "metadata"), tensors)


def container_of(path: Path) -> Container:
    """Any shard of a split model leads to all of them."""
    given = _opened(path)
    if given.metadata.values.get("split.count", 1) in (0, 1):
        return given
    count = given.metadata.size("split.count")
    if not (match := re.fullmatch(rf"(.*)-\d{{5}}(-of-{count:05}\.gguf)", path.name)):
        raise ValueError(f"it is one of {count} shards, but its name does not lead to the others")
    shards = []
    for index in range(count):
        if not (other := path.with_name(f"{match[1]}-{index + 1:05}{match[2]}")).exists():
            raise FileNotFoundError(f"{other} is missing. The model has {count} shards")
        shards.append(shard := given if other == path else _opened(other))
        if shard.metadata.values.get("split.no", index) != index:
            raise ValueError(f"{other.name} holds another shard than its name says")
    return Container(shards[0].metadata, [each for shard in shards for each in shard.tensors])
