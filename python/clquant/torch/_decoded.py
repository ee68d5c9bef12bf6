"""A layer's whole weight as floats."""

from __future__ import annotations

import torch

import clquant as clq
from clquant.torch import _gpus, _stored
from clquant.torch._gpu_layer import GpuLayer


def decoded(layer: _stored.Layer, dtype: torch.dtype) -> torch.Tensor:
    """The `[out, in]` matrix that a prepared input meets."""
    if layer._recipe.version > 1:
        return torch.from_numpy(layer.encoded.decode()).to(dtype)
    if isinstance(layer, GpuLayer):
        return _gpus.exported(layer._placed().dequantized()).to(dtype)
    size = layer.group_size or max(layer.in_features, 1)
    matrix = clq.dequantize(layer.codes, layer.scales, layer.zero_points, axis=1, group_size=size)
    return torch.from_numpy(matrix).to(dtype)
