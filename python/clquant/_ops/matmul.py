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
    """Compute the exact product `(a - a_zero_point) @ (b - b_zero_point) + bias` of integer codes.

    Parameters
    ----------
    a : array_like or Array
        int8, uint8 or int16 codes, `[..., M, K]`. Shapes broadcast as in `np.matmul`.
    b : array_like, Array or Packed
        int8 or uint8 codes, `[..., K, N]`, or int16 if `a` is. `pack` prepares 8-bit weights that
        are used again.
    a_zero_point : int, array_like or Array, default 0
        A scalar or one per row, `[..., M]`.
    b_zero_point : int, array_like or Array, default 0
        A scalar or one per column, `[..., N]`.
    bias : array_like or Array, optional
        `[N]`, in the sums' type. Without an `accumulator` it is added last, and may wrap.
    output : Requantize or Dequantize, optional
        The stage that turns the sums into codes or floats.
    accumulator : Accumulator, optional
        A register to sum in, which wraps or saturates instead of raising. Sums of int16 codes can
        only wrap.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        `[..., M, N]`: the sums, or what `output` makes of them. They are int32 for 8-bit codes and
        int64 for int16 ones. With an accumulator, they are int64 if it has over 32 bits.

    Raises
    ------
    TypeError
        If `a` or `b` does not hold such codes.
    ValueError
        If the shapes do not fit, or a zero point does not fit its codes' type.
    OverflowError
        If a bias does not fit the sums' type, or a sum does not and there is no `accumulator`.

    Examples
    --------
    >>> a = np.array([[7, 200]], np.uint8)
    >>> b = np.array([[3, 9], [-6, 1]], np.int8)
    >>> clq.matmul(a, b, a_zero_point=100).tolist()
    [[-879, -737]]
    >>> clq.matmul(a, b, a_zero_point=100, output=clq.Requantize(0.125)).tolist()
    [[-110, -92]]
    >>> clq.matmul(np.full((1, 600), 32767, np.int16), np.full((600, 1), 127, np.int8))
    array([[2496845400]])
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
        arguments["bias"] = _arguments.integer_bias(bias, left, "matmul: bias")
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
    """Run the hybrid layer of Samsung ONE or of TFLite, bit for bit.

    It quantizes each row of `x` to int8, multiplies by the weights and scales the sums to floats.

    Parameters
    ----------
    x : array_like or Array
        Floats, `[..., in]`.
    weights : array_like, Array or Packed
        int8 `[out, in]`, or `pack(weights.T)`.
    weight_scale : float, array_like or Array
        A scalar or one per output.
    bias : array_like or Array, optional
        Floats, `[out]`.
    match : str, default "one"
        Whose rounding of `x` to follow: "one" or "tflite".
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        float32 `[..., out]`.

    Raises
    ------
    TypeError
        If `x` does not hold floats, or `weights` are not int8.
    ValueError
        If the shapes do not fit, a scale is not positive and finite, or `match` is unknown.

    Examples
    --------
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
