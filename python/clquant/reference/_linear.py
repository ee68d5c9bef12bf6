from __future__ import annotations

from typing import Any, overload

import numpy as np

from clquant._formats._encoded import Encoded
from clquant._layers import linear as device
from clquant._layers.linear._base import LinearBase
from clquant._ops.epilogue import Dequantize
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Operand, Output
from clquant._runtime._array import Array
from clquant._runtime._context import Context
from clquant._runtime._results import Out
from clquant.reference._epilogue import activated
from clquant.reference._matmul import matmul
from clquant.reference._operator import Values, documented_as, float32
from clquant.reference._quantize import choose_params, quantize, quantize_rows

__all__ = ["Linear"]


@documented_as(device.Linear)
class Linear(LinearBase):
    """With float inputs it sums in float64. It has no `variant`, `context` or plans."""

    _weight: Encoded

    def _quantize(self, weight: Operand, variant: str | None) -> None:
        weights = self._recipe.weights
        with np.errstate(all="ignore"):
            floats = float32(weight) * (np.float32(1) if self.smoothing is None else self.smoothing)
        element = weights.element
        keywords: dict[str, Any] = {"dtype": element.dtype, "bits": element.bits}
        keywords |= weights._sharing()
        chosen = choose_params(floats, symmetric=weights.symmetric, **keywords)
        scales, zero_points = (
            np.broadcast_to(each.T, self._recipe.blocks[::-1]).T for each in chosen
        )
        self._receive(Encoded(quantize(floats, *chosen, **keywords), scales, zero_points))

    def _adopt(self, weight: Encoded, variant: str | None, context: Context | None) -> None:
        self._receive(weight)

    def _receive(self, weight: Encoded) -> None:
        self._weight = weight.copied()

    @property
    def nbytes(self) -> int:
        """The size of its NumPy arrays."""
        arrays = (*self._weight, self.bias, self.smoothing)
        return sum(each.nbytes for each in arrays if each is not None)

    def _groups(self) -> list[slice]:
        size = self.group_size or self.in_features
        return [slice(group * size, (group + 1) * size) for group in range(self.scales.shape[1])]

    def _biased(self, totals: Values) -> Values:
        return activated(
            float32(totals if self.bias is None else totals + self.bias), self.activation
        )

    def _on_floats(self, x: Values) -> Values:
        weight = self.codes.astype(np.float64)
        for group, inputs in enumerate(self._groups()):
            weight[:, inputs] -= self.zero_points[:, group, None]
            weight[:, inputs] *= self.scales[:, group, None]
        return self._biased(x @ weight.T)

    def _on_codes(self, x: Values) -> Values:
        if self.input_scale is None:
            codes, row_scale = quantize_rows(x)
        else:
            codes, row_scale = quantize(x, self.input_scale), float32(self.input_scale)
        if self.group_size is None:
            stage = Dequantize(
                self.scales[:, 0], row_scale=row_scale, bias=self.bias, activation=self.activation
            )
            return matmul(codes, self.codes.T, b_zero_point=self.zero_points[:, 0], output=stage)
        totals = np.zeros((*x.shape[:-1], self.out_features), np.float32)
        for group, inputs in enumerate(self._groups()):
            sums = matmul(
                codes[..., inputs], self.codes[:, inputs].T, b_zero_point=self.zero_points[:, group]
            )
            totals += float32(sums) * self.scales[:, group]
        return self._biased(totals * row_scale[..., None])

    @overload
    def __call__(self, x: Input, *, out: Out) -> Out: ...
    @overload
    def __call__(self, x: Input, *, out: None = None) -> np.ndarray: ...
    def __call__(self, x: Input, *, out: Output = None) -> np.ndarray | Array:
        dtype = self._recipe.dry_call(x, out).check().dtype
        with np.errstate(all="ignore"):
            floats = float32(_arguments.float_data(x))
            if self.smoothing is not None:
                floats = floats / self.smoothing
            arithmetic = self._on_codes if self._recipe.inputs else self._on_floats
            result = arithmetic(floats).astype(dtype)
        if out is None:
            return result
        out[...] = result
        return out

    def __repr__(self) -> str:
        return f"<clquant.reference.Linear {self._recipe.summary()}>"
