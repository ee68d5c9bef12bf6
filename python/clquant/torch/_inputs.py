"""What a layer does to its input ahead of the product, on torch's tensors.

It smooths and rotates x, which gives the *prepared* input, and then rounds that to its format.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

import clquant as clq
from clquant._layers.linear._recipe import Recipe
from clquant.torch import _gpus
from clquant.torch._floats import near, smoothed
from clquant.torch._rotation import rotated


def prepared(x: torch.Tensor, recipe: Recipe) -> torch.Tensor:
    return rotated(smoothed(x, recipe.smoothing), recipe.rotation)


def unprepared(values: torch.Tensor, recipe: Recipe) -> torch.Tensor:
    """The input that `prepared` makes these values of."""
    values = rotated(values, recipe.rotation, inverse=True)
    if recipe.smoothing is None:
        return values
    return values * torch.tensor(recipe.smoothing, device=values.device)


def pulled_back(rows: torch.Tensor, recipe: Recipe) -> torch.Tensor:
    """Weights or gradients that meet the prepared input, as those that meet x itself."""
    return smoothed(rotated(rows, recipe.rotation, inverse=True), recipe.smoothing)


def _on_wide_codes(values: torch.Tensor, scale: Any) -> torch.Tensor:
    rows = _gpus.operand_of(values.reshape(-1, values.shape[-1]))
    sharing: dict[str, Any] = {"axis": 0} if scale is None else {}
    if scale is None:
        scale, _ = clq.choose_params(rows, dtype=np.int16, symmetric=True, **sharing)
    codes = clq.quantize(rows, scale, dtype=np.int16, **sharing)
    return _gpus.tensor_of(clq.dequantize(codes, scale, **sharing)).reshape(values.shape)


def _on_codes(values: torch.Tensor, recipe: Recipe) -> torch.Tensor:
    if recipe.has_wide_inputs:
        return _on_wide_codes(values, recipe.input_scale)
    operand, scale = _gpus.operand_of(values), recipe.input_scale
    assert recipe.inputs is not None
    if recipe.input_name and scale is not None:  # which also has the code -128
        return _gpus.tensor_of(clq.dequantize(clq.quantize(operand, scale), scale))
    return _gpus.tensor_of(clq.fake_quantize(operand, recipe.inputs, global_scale=scale))


def rounded(values: torch.Tensor, recipe: Recipe) -> torch.Tensor:
    """The floats that a prepared input's codes stand for."""
    if recipe.inputs is None or not values.numel():
        return values
    if recipe.permutation is None:
        return _on_codes(values, recipe).to(values.device)
    order = torch.tensor(recipe.permutation, device=values.device)
    return _on_codes(values[..., order], recipe).to(values.device)[..., order.argsort()]


@functools.lru_cache(maxsize=4096)
def _ends(inputs: clq.Format, scale: float) -> tuple[float, float]:
    most = np.finfo(np.float32).max
    low, high = clq.fake_quantize(np.array([-most, most]), inputs, global_scale=scale).tolist()
    return low, high


def clipped(values: torch.Tensor, recipe: Recipe) -> torch.Tensor:
    """Which values of a prepared input lie beyond the codes of the recipe's static scale."""
    assert recipe.inputs is not None
    assert recipe.input_scale is not None
    floats, scale = near(values).float(), float(recipe.input_scale)
    element = recipe.inputs.element
    low, high = (element.low, element.high) if recipe.input_word else _ends(recipe.inputs, scale)
    if recipe.input_word:
        floats = (floats / floats.new_full((), scale)).round()
    return ((floats < low) | (floats > high)).to(values.device)
