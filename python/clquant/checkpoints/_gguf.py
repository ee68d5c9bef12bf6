"""A GGUF file, or the several that llama.cpp splits one into."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import clquant as clq
from clquant._base import _dtypes, _extras
from clquant.checkpoints._contents import Contents, Keywords, MakeLayer
from clquant.checkpoints._gguf_blocks import BLOCK_TYPES
from clquant.checkpoints._gguf_models import ROPE_FACTORS, Architecture
from clquant.checkpoints._settings import Settings

_PLAIN_TYPES = ("F32", "F16", "BF16", "F64", "I8", "I16", "I32", "I64")


class _Tensor(NamedTuple):
    """`data` maps the file. For a block type, its rows are bytes."""

    kind: str
    block_bytes: int
    data: NDArray[Any]
    rotary_heads: int | None = None

    def read(self) -> NDArray[Any]:
        data = np.array(self.data)
        if heads := self.rotary_heads:
            if len(data) % (2 * heads):
                raise ValueError(f"its {len(data)} rows are not those of {heads} heads")
            data = data.reshape(heads, -1, 2, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
        return data.view(_dtypes.named("bfloat16")) if self.kind == "BF16" else data


def is_gguf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"GGUF" or path.suffix.lower() == ".gguf"


def _opened(path: Path) -> Any:
    gguf = _extras.require("gguf", "checkpoints", "a GGUF file")
    try:
        reader = gguf.GGUFReader(path)
    except (ValueError, IndexError, KeyError, OverflowError) as error:
        if "GGMLQuantizationType" in str(error):
            raise ValueError(f"{path.name} has a type that gguf lacks: {error}") from None
        raise ValueError(f"{path.name} is cut or damaged: {error}") from None
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise ValueError(f"{path.name} is big-endian. Convert it with gguf-convert-endian")
    return reader


def _readers(path: Path) -> list[Any]:
    """Any shard of a split model leads to all of them."""
    reader = _opened(path)
    count = field.contents() if (field := reader.get_field("split.count")) else 1
    if count <= 1:
        return [reader]
    if not (match := re.fullmatch(r"(.*)-\d{5}(-of-\d{5}\.gguf)", path.name)):
        raise ValueError(f"it is one of {count} shards, but its name does not lead to the others")
    shards = [path.with_name(f"{match[1]}-{i + 1:05}{match[2]}") for i in range(count)]
    if missing := next((each for each in shards if not each.exists()), None):
        raise FileNotFoundError(f"{missing} is missing. The model has {count} shards")
    return [reader if each == path else _opened(each) for each in shards]


def _tensors(readers: list[Any], model: Architecture) -> Iterator[tuple[str, _Tensor]]:
    """Stacked experts come apart, as they are in other checkpoints."""
    sizes = _extras.require("gguf", "checkpoints", "a GGUF file").GGML_QUANT_SIZES
    for each in (tensor for reader in readers for tensor in reader.tensors):
        kind = each.tensor_type
        if kind.name not in (*_PLAIN_TYPES, *BLOCK_TYPES):
            raise ValueError(f"{each.name} has the type {kind.name}, which clquant does not read")
        tensor = _Tensor(kind.name, sizes[kind][1], each.data, model.rotary_heads(each.name))
        if "_exps." in each.name and each.data.ndim > 1:
            for expert, data in enumerate(each.data):
                yield model.name_of(each.name, expert), tensor._replace(data=data)
        else:
            yield model.name_of(each.name), tensor


def _layer(own: dict[str, _Tensor], options: Keywords) -> clq.Linear:
    if unknown := own.keys() - {"weight", "bias"}:
        raise ValueError(f"clquant does not know what its tensor {min(unknown)} is for")
    weight = own["weight"]
    if weight.data.ndim != 2 or not weight.data.size:
        raise ValueError(f"its weight of {weight.kind} is no matrix")
    blocks = BLOCK_TYPES[weight.kind](weight.read().reshape(-1, weight.block_bytes))
    keywords: Keywords = {
        name: each.reshape(len(weight.data), -1) if isinstance(each, np.ndarray) else each
        for name, each in blocks._asdict().items()
    }
    keywords["group_size"] = blocks.codes.shape[1] // blocks.scales.shape[1]
    keywords["bias"] = own["bias"].read() if "bias" in own else None
    return clq.Linear.from_quantized(**keywords, **{"inputs": "float", **options})


def contents_of(path: Path) -> Contents:
    readers = _readers(path)
    # Of the vocabulary, which is long, only the special tokens matter here.
    fields = {name: each for name, each in readers[0].fields.items() if len(each.data) == 1}
    model = Architecture(Settings({k: each.contents() for k, each in fields.items()}, "metadata"))
    tensors = dict(_tensors(readers, model))
    modules: dict[str, dict[str, _Tensor]] = {}
    for name, tensor in tensors.items():
        module, _, key = name.rpartition(".")
        if tensor.kind in BLOCK_TYPES and key != "weight":
            raise ValueError(f"{name} is of {tensor.kind}, but is not a module's weight")
        modules.setdefault(module, {})[key] = tensor
    layers: dict[str, MakeLayer] = {
        name: functools.partial(_layer, own)
        for name, own in modules.items()
        if "weight" in own and own["weight"].kind in BLOCK_TYPES
    }
    if not layers:
        raise ValueError("none of its tensors is quantized. transformers loads such a file")
    rest = {
        name: each.read for name, each in tensors.items() if name.rpartition(".")[0] not in layers
    }
    rows = {name: len(each.data) for name, each in tensors.items()}
    config = functools.partial(model.config, rows, rest.get(ROPE_FACTORS))
    return Contents("gguf", layers, rest, architecture=config)
