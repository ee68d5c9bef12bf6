"""Integer products. docs/reference/arithmetic.md defines each result."""

from __future__ import annotations

import numpy as np

from clquant._ops.accumulator import Accumulator, accumulator_arguments
from clquant._ops.epilogue import Dequantize, Requantize, stage_arguments
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Operand, Output
from clquant._runtime._array import Array, Packed, Spec
from clquant._runtime._call import Call, operator


@operator("matmul")
def matmul(
    a: Input,
    b: Input | Packed,
    *,
    a_zero_point: Input = 0,
    b_zero_point: Input = 0,
    bias: Input | None = None,
    output: Requantize | Dequantize | None = None,
    accumulator: Accumulator | None = None,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """The exact product `(a - a_zero_point) @ (b - b_zero_point) + bias` of int8 or uint8 codes.

    Shapes broadcast as in `np.matmul`. `a_zero_point` is a scalar or one per row, `b_zero_point` a
    scalar or one per column, and `bias` int32 `[N]`. The result is int32, or what `output` makes of
    it. A sum that does not fit int32 raises OverflowError, unless there is an `accumulator`.

    >>> a = np.array([[7, 200]], np.uint8)
    >>> b = np.array([[3, 9], [-6, 1]], np.int8)
    >>> clq.matmul(a, b, a_zero_point=100).tolist()
    [[-879, -737]]
    >>> clq.matmul(a, b, a_zero_point=100, output=clq.Requantize(0.125)).tolist()
    [[-110, -92]]
    """
    left, right = _arguments.operand(a), _arguments.operand(b)
    arguments = {
        "a": left,
        "b": right,
        "a_zero_point": _arguments.zero_points(a_zero_point, left, "matmul: a_zero_point"),
        "b_zero_point": _arguments.zero_points(b_zero_point, right, "matmul: b_zero_point"),
        **accumulator_arguments(accumulator, "matmul"),
        "out": _arguments.destination(out, "matmul: out"),
        "variant": variant,
    }
    if bias is not None:
        arguments["bias"] = _arguments.integers(bias, "int32", "matmul: bias", error=OverflowError)
    if output is not None:
        arguments.update(stage_arguments(output, "matmul: output"))
    return Call("matmul", arguments)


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
        "x": _arguments.float_data(x),
        "weights": _transposed(_arguments.operand(weights)),
        "scale": _arguments.positive_scales(weight_scale, f"{label}: weight_scale"),
        "float_bias": None if bias is None else _arguments.floats(bias, f"{label}: bias"),
        "match": str(match),
        "dtype": "float32",
        "variant": variant,
    }
    return Call("linear", arguments, label)
