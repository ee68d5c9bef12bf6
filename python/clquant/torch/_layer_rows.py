"""Rows of a layer's weight as a tensor, decoded in one launch from where it lies packed."""

from __future__ import annotations

import functools

import torch

import clquant as clq
from clquant._layers.linear._rows import rows_call
from clquant._runtime._launching import Launchable
from clquant.torch import _gpus, _stored
from clquant.torch._floats import name_of, to_torch
from clquant.torch._gpu_layer import GpuLayer, aligned

_MOST_READERS = 512  # for one form of layer


@functools.lru_cache(maxsize=256)
def _readers(form: str, context: clq.Context) -> dict[tuple[int, str], Launchable]:
    return {}


def _on_gpu(layer: GpuLayer, indexes: torch.Tensor, dtype: str) -> torch.Tensor:
    readers, key = _readers(layer._form, layer._layout.form.context), (len(indexes), dtype)
    if (reader := readers.get(key)) is None:
        if len(readers) >= _MOST_READERS:
            readers.clear()
        reader = readers[key] = layer._layout.row_reader(*key)
    result = layer.block.new_empty((len(indexes), layer.in_features), dtype=getattr(torch, dtype))
    _gpus.launch(reader, layer.block, result, aligned(indexes.to(layer.device)))
    return result


def decoded_rows(layer: _stored.Layer, indexes: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """`layer.encoded.decode()[indexes]`, for a vector of int64, on the layer's GPU or the host."""
    if not len(indexes) or not layer.in_features:
        return indexes.new_empty((len(indexes), layer.in_features), dtype=dtype)
    if not isinstance(layer, clq.Linear):
        return torch.from_numpy(layer.encoded.decode())[indexes.cpu()].to(dtype)
    name = name_of(dtype) if dtype.itemsize == 2 else "float32"
    if isinstance(layer, GpuLayer):
        rows = _on_gpu(layer, indexes, name)
    else:
        rows = to_torch(rows_call(layer._placed(), indexes.numpy(force=True), name).run())
    if layer.permutation is not None:
        rows = rows[:, torch.from_numpy(layer.permutation.argsort())]
    return rows.to(dtype)


def decoded(layer: _stored.Layer, dtype: torch.dtype) -> torch.Tensor:
    """All the rows: the `[out, in]` matrix that a smoothed and rotated input meets."""
    device = layer.device if isinstance(layer, GpuLayer) else "cpu"
    return decoded_rows(layer, torch.arange(layer.out_features, device=device), dtype)
