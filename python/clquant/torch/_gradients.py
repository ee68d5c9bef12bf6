"""A layer's gradients, by the straight-through estimate. docs/guides/training.md defines them.

They are torch's float products with the decoded weight, which lasts only for the one call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from clquant._layers.linear._recipe import Recipe
from clquant.torch import _inputs, _stored
from clquant.torch._layer_rows import decoded

Tensor = torch.Tensor


def _between(z: Tensor, low: float, high: float) -> Tensor:
    return (z > low) & (z < high)


def _swish_slope(scaled: Tensor) -> Tensor:
    return scaled.sigmoid() * (1 + scaled * (-scaled).sigmoid())


def _gelu_slope(z: Tensor, form: str) -> Tensor:
    slope: Tensor = torch.ops.aten.gelu_backward(torch.ones_like(z), z, approximate=form)
    return slope


# Each activation's derivative at z, given its parameters a and b.
_SLOPES: dict[str, Callable[[Tensor, Any, Any], Tensor | float]] = {
    "identity": lambda z, a, b: 1,
    "abs": lambda z, a, b: z.sign(),
    "square": lambda z, a, b: 2 * z,
    "sqrt": lambda z, a, b: z.rsqrt() / 2,
    "linear": lambda z, a, b: a,
    "relu": lambda z, a, b: z > 0,
    "relu6": lambda z, a, b: _between(z, 0, 6),
    "bounded_relu": lambda z, a, b: _between(z, 0, a),
    "lu_bounded_relu": lambda z, a, b: _between(z, b, a),
    "leaky_relu": lambda z, a, b: torch.where(z > 0, 1.0, a),
    "hard_swish": lambda z, a, b: torch.where(_between(z, -3, 3), z / 3 + 0.5, z >= 3),
    "soft_relu": lambda z, a, b: z.sigmoid(),
    "elu": lambda z, a, b: torch.where(z >= 0, 1.0, a * z.exp()),
    "logistic": lambda z, a, b: z.sigmoid() * (-z).sigmoid(),
    "tanh": lambda z, a, b: a * b / (b * z).cosh().square(),
    "swish": lambda z, a, b: _swish_slope(a * z),
    "gelu": lambda z, a, b: _gelu_slope(z, "none"),
    "gelu_tanh": lambda z, a, b: _gelu_slope(z, "tanh"),
}


class Gradients(NamedTuple):
    """Each is None unless it was wanted. That of the weight is `[out, in]`."""

    x: Tensor | None
    weight: Tensor | None
    bias: Tensor | None


def reads_input(recipe: Recipe) -> bool:
    """Whether a frozen layer's gradients depend on x. If not, autograd need not keep it."""
    return recipe.input_scale is not None or recipe.activation is not None


def check_first_order() -> None:
    """A second derivative would lack the terms that pass through the kernels, without a word."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            "a quantized layer's gradients cannot be differentiated again. Leave out "
            "create_graph=True, or keep the layer in float"
        )


def _as_rows(x: Tensor) -> Tensor:
    rows = x.reshape(x.shape[:-1].numel(), x.shape[-1])
    return rows.float() if rows.element_size() == 1 else rows


def gradients(
    layer: _stored.Layer,
    gradient: Tensor,
    x: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> Gradients:
    """From that of the result. `wanted` has an entry for each field of `Gradients`."""
    recipe, rows = layer._recipe, _as_rows(gradient)
    of_x, of_weight, of_bias = wanted
    activation, is_static = recipe.activation, recipe.input_scale is not None
    if of_x or activation:
        matrix = decoded(layer, rows.dtype).to(rows.device)
    if x is not None:
        prepared = _inputs.prepared(_as_rows(x), recipe).to(rows.device)
    if of_weight or activation:
        rounded = _inputs.rounded(prepared, recipe)
    if activation:
        sums = rounded.float() @ matrix.float().T + (0 if bias is None else bias.to(rows.device))
        slopes = _SLOPES[activation.name](sums, activation.a, activation.b)
        rows = (rows * slopes).to(rows.dtype)
    for_x = for_weight = None
    if of_x:
        for_x = rows @ matrix
        if is_static:
            for_x.masked_fill_(_inputs.clipped(prepared, recipe), 0)
        for_x = _inputs.pulled_back(for_x, recipe).to(gradient)
        for_x = for_x.reshape(*gradient.shape[:-1], layer.in_features)
    if of_weight:
        for_weight = rows.T @ _inputs.unprepared(rounded, recipe).to(rows)
    return Gradients(for_x, for_weight, rows.sum(0) if of_bias else None)
