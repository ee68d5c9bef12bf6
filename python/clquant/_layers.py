"""Layers with floats on the outside and integers within."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant import _arguments
from clquant._arguments import Input, Operand
from clquant._array import Array, Packed, Spec
from clquant._call import Call, operator


@operator("accumulate_biases")
def accumulate_biases(
    accum: NDArray[Any] | Array | Spec, biases: Input, *, variant: str | None = None
) -> Call:
    """Add `biases`, `[N]`, to every row of float32 or float16 `accum`, in place. Returns `accum`.

    >>> clq.accumulate_biases(np.ones((2, 2), np.float32), [0.5, -1]).tolist()
    [[1.5, 0.0], [1.5, 0.0]]
    """
    place = _arguments.writable(accum, "accumulate_biases: accum")
    addends = _arguments.floats_like(biases, place, "accumulate_biases: biases")
    arguments = {"accum": place, "biases": addends, "out": place, "variant": variant}
    return Call("accumulate_biases", arguments, in_place=True)


def _transposed(weights: Operand) -> Operand:
    if isinstance(weights, Spec):
        return Spec(weights.shape[::-1], weights.dtype)
    return weights.T if isinstance(weights, np.ndarray | Array) else weights


@operator("linear")
def fully_connected_hybrid(
    x: Input,
    weights: Input | Packed,
    weight_scale: Input,
    bias: Input | None = None,
    *,
    match: str = "one",
    variant: str | None = None,
) -> Call:
    """The hybrid layer of Samsung ONE, or with `match="tflite"` of TFLite, bit for bit.

    It quantizes each row of float `x`, multiplies by int8 `weights` and returns float32. `weights`
    are `[out, in]`, or `pack(weights.T)`. `weight_scale` is a scalar or one per output.

    >>> weights = np.array([[1, 2, 4]], np.int8)
    >>> clq.fully_connected_hybrid([[127, 62.5, -0.5]], weights, 0.5).tolist()
    [[125.5]]
    """
    label = "fully_connected_hybrid"
    arguments = {
        "x": _arguments.reals(x),
        "weights": _transposed(_arguments.operand(weights)),
        "scale": _arguments.positive_scales(weight_scale, f"{label}: weight_scale"),
        "float_bias": None if bias is None else _arguments.floats(bias, f"{label}: bias"),
        "match": str(match),
        "dtype": "float32",
        "variant": variant,
    }
    return Call("linear", arguments, label)
