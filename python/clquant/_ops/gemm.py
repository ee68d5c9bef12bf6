"""The float product."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from clquant._base import _dtypes
from clquant._formats._parts import swapped
from clquant._ops.encoded import Encoded
from clquant._ops.epilogue import Activation, activation_arguments
from clquant._ops.tensor_core import (
    FloatAccumulator,
    Side,
    checked_accumulator,
    rule_options,
    side_of,
)
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._call import Call, operator


def float_output_arguments(
    alpha: float, beta: float, activation: Activation | str | None, label: str
) -> dict[str, Any]:
    return {
        "alpha": _arguments.finite_number(alpha, f"{label}: alpha"),
        "beta": _arguments.finite_number(beta, f"{label}: beta"),
        **activation_arguments(activation),
    }


class Factor(NamedTuple):
    """An operand as the core takes it, and as an accumulator sees it."""

    arguments: dict[str, Any]
    side: Side


def _encoded_factor(value: Encoded, name: str, accumulator: FloatAccumulator) -> Factor:
    parts, format = value._parts, value.format
    along_k = parts.codes.ndim == 1 or value._transposed == (name == "b")
    if parts.permutation is not None and (accumulator is not None or not along_k):
        raise ValueError(
            f"gemm: {name} has a permutation, which must run along K and needs accumulator=None. "
            "Otherwise leave it out, and permute the other operand"
        )
    blocks = [parts.scales, parts.shifts]
    lines, size = (None, None) if format.per_tensor else (format.group_rows, format.group_size)
    if not along_k:
        lines, size, blocks = (
            size,
            lines,
            [each if each is None else swapped(each) for each in blocks],
        )
    arguments = {
        name: swapped(parts.codes) if value._transposed else parts.codes,
        f"{name}_scales": blocks[0],
        f"{name}_shifts": blocks[1],
        f"{name}_global_scale": parts.global_scale,
        f"{name}_table": format.element.operand(),
        f"{name}_permutation": parts.permutation,
        f"{name}_element": format.element.name,
        f"{name}_scale_dtype": None if format.scale_dtype in _dtypes.FLOATS else format.scale_dtype,
        f"{name}_group_lines": lines,
        f"{name}_group_size": size,
        f"{name}_divides": format.match == "compressed-tensors",
    }
    return Factor(arguments, side_of(format)._replace(block=size))


def factor_of(value: Input | Encoded, name: str, accumulator: FloatAccumulator) -> Factor:
    if isinstance(value, Encoded):
        return _encoded_factor(value, name, accumulator)
    array = _arguments.float_data(value)
    dtype = _dtypes.name_of(array.dtype)
    if dtype not in (*_dtypes.FLOATS, "float64", *_dtypes.SMALL_FLOATS):
        cure = ". clq.matmul multiplies integers" if np.dtype(array.dtype).kind in "iu" else ""
        raise TypeError(
            f"gemm: {name} must be float32, float16, bfloat16, a small float or an Encoded, "
            f"not {dtype}{cure}"
        )
    return Factor({name: array}, side_of(dtype))


def result_type(dtype: DTypeLike | None, a: Side, b: Side) -> str:
    if dtype is not None:
        return _dtypes.one_of(dtype, _dtypes.FLOATS, "gemm: dtype")
    return next((side.name for side in (a, b) if side.element is None), "float32")


@operator("gemm")
def gemm(
    a: Input | Encoded,
    b: Input | Encoded,
    c: Input | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    activation: Activation | str | None = None,
    accumulator: FloatAccumulator = None,
    initial: Input | None = None,
    dtype: DTypeLike | None = None,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Compute `activation(alpha * (a @ b) + beta * c)` from floats of any width.

    docs/reference/tensor-cores.md defines the sums, and the order in which scales are applied.

    Parameters
    ----------
    a, b : array_like, Array or Encoded
        `[..., M, K]` and `[..., K, N]`. Shapes broadcast as in `np.matmul`. Each is float32,
        float16, bfloat16, one of ml_dtypes' small floats, or an `Encoded` with its scales. If both
        are wider than 8 bits, they have one type. Write `encode(w).T` for blocks along `b`'s K.
    c : array_like or Array, optional
        It is rounded to the result's type, and broadcasts to the result.
    alpha : float, default 1.0
        The product's factor.
    beta : float, default 0.0
        The factor of `c`. With 0, `c` has no effect, even where it holds a NaN.
    activation : Activation or str, optional
        A function to apply to the float32 results.
    accumulator : TensorCore or "exact", optional
        None takes the fastest kernel's sums, whose last bits vary with the variant. "exact" rounds
        the exact sum once, for elements of 8 bits or fewer. A `TensorCore` gives its chip's bits.
        Those two are the same on every device and variant.
    initial : array_like or Array, optional
        The float32 that each sum starts from, ahead of any scale by row or tensor. It broadcasts to
        the result.
    dtype : {float32, float16, bfloat16}, optional
        The result's type. The default is that of an operand wider than 8 bits, or else float32.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        `[..., M, N]`.

    Raises
    ------
    TypeError
        If `a` and `b` are not of those types, or the accumulator does not take that pair.
    ValueError
        If the shapes do not fit, `alpha` or `beta` is not finite, the activation is unknown, or a
        block or `promote_every` does not suit the chip's instruction.

    Examples
    --------
    >>> clq.gemm([[1, 2]], [[3, -5], [4, 0]], [0.5, 1], beta=1, activation="relu").tolist()
    [[11.5, 0.0]]
    >>> x = clq.encode([[448.0] + [1.0] * 31], "float8_e4m3fn")
    >>> [clq.gemm(x, x.T, accumulator=each).item() for each in ("exact", clq.TensorCore("h100"))]
    [200735.0, 200704.0]
    """
    accumulator = checked_accumulator(accumulator, "gemm")
    left, right = factor_of(a, "a", accumulator), factor_of(b, "b", accumulator)
    result = result_type(dtype, left.side, right.side)
    arguments = {
        **left.arguments,
        **right.arguments,
        "c": None if c is None else _arguments.floats_of(c, result, "gemm: c"),
        "initial": None if initial is None else _arguments.floats(initial, "gemm: initial"),
        **float_output_arguments(alpha, beta, activation, "gemm"),
        **rule_options(accumulator, left.side, right.side, "gemm"),
        "dtype": None if dtype is None else result,
        "out": _arguments.destination(out, "gemm: out"),
        "variant": variant,
    }
    return Call("gemm", arguments)
