"""A GGUF file's tensors as layers."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import clquant as clq
from clquant._base import _dtypes
from clquant.checkpoints._contents import Contents, Keywords, MakeLayer
from clquant.checkpoints._gguf_blocks import BLOCK_TYPES
from clquant.checkpoints._gguf_file import Stored, container_of
from clquant.checkpoints._gguf_models import ROPE_FACTORS, Architecture
from clquant.checkpoints._shards import Entry

_PLAIN_TYPES = ("F32", "F16", "BF16", "F64", "I8", "I16", "I32", "I64")


class _Tensor(NamedTuple):
    kind: str
    block_bytes: int
    entry: Entry
    rotary_heads: int | None = None

    def read(self) -> NDArray[Any]:
        data = self.entry.read()
        if heads := self.rotary_heads:
            if len(data) % (2 * heads):
                raise ValueError(f"its {len(data)} rows are not those of {heads} heads")
            data = data.reshape(heads, -1, 2, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
        return data.view(_dtypes.named("bfloat16")) if self.kind == "BF16" else data


def _tensors(stored: list[Stored], model: Architecture) -> Iterator[tuple[str, _Tensor]]:
    """Stacked experts come apart, as they are in other checkpoints."""
    for name, kind, block_bytes, entry in stored:
        if kind not in (*_PLAIN_TYPES, *BLOCK_TYPES):
            raise ValueError(f"{name} has the type {kind}, which clquant does not read")
        if "_exps." in name and len(entry.shape) > 1 and all(entry.shape):
            for expert in range(entry.shape[0]):
                yield model.name_of(name, expert), _Tensor(kind, block_bytes, entry.row(expert))
        else:
            yield model.name_of(name), _Tensor(kind, block_bytes, entry, model.rotary_heads(name))


def _layer(own: dict[str, _Tensor], options: Keywords) -> clq.Linear:
    if unknown := own.keys() - {"weight", "bias"}:
        raise ValueError(f"clquant does not know what its tensor {min(unknown)} is for")
    weight = own["weight"]
    if len(weight.entry.shape) != 2 or not all(weight.entry.shape):
        raise ValueError(f"its weight of {weight.kind} is no matrix")
    blocks = BLOCK_TYPES[weight.kind](weight.read().reshape(-1, weight.block_bytes))
    keywords: Keywords = {
        name: each.reshape(weight.entry.shape[0], -1) if isinstance(each, np.ndarray) else each
        for name, each in blocks._asdict().items()
    }
    keywords["group_size"] = blocks.codes.shape[1] // blocks.scales.shape[1]
    keywords["bias"] = own["bias"].read() if "bias" in own else None
    return clq.Linear.from_quantized(**keywords, **{"inputs": "float", **options})


def contents_of(path: Path) -> Contents:
    metadata, stored = container_of(path)
    model = Architecture(metadata)
    tensors = dict(_tensors(stored, model))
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
    rows = {name: each.entry.shape[0] for name, each in tensors.items() if each.entry.shape}
    config = functools.partial(model.config, rows, rest.get(ROPE_FACTORS))
    return Contents("gguf", layers, rest, architecture=config)
