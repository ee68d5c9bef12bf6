"""Add, subtract and multiply: the method and the constants that each runtime chooses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from clquant._base import _dtypes
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._call import Call, run_op
from clquant._runtime._results import Operator
from clquant.nn import _codes, _onnxruntime
from clquant.nn._codes import Coding
from clquant.nn._fixed_point import split


def _multiplier(scale: float | np.float32, prefix: str = "") -> dict[str, Any]:
    return dict(zip((f"{prefix}multiplier", f"{prefix}shift"), split(scale), strict=True))


def _sum(a: Coding, b: Coding, out: Coding, subtracts: bool, xnnpack: bool) -> dict[str, Any]:
    ratios = a.scale / out.scale, b.scale / out.scale
    if not (xnnpack and all(2**-10 <= ratio < 2**8 for ratio in ratios)):
        shared = 2 * float(max(a.scale, b.scale))
        headroom = 15 if a.dtype == "int16" else 20
        return {
            "method": "difference" if subtracts else "sum",
            **_multiplier(float(a.scale) / shared, "a_"),
            **_multiplier(float(b.scale) / shared, "b_"),
            **_multiplier(shared / (2**headroom * float(out.scale))),
        }
    shift = math.frexp(max(ratios))[1] - 21
    left, right = (round(math.ldexp(ratio, -shift)) for ratio in ratios)
    right = -right if subtracts else right
    return {"method": "shifted_sum", "a_multiplier": left, "b_multiplier": right, "shift": shift}


def _product(a: Coding, b: Coding, out: Coding, xnnpack: bool) -> dict[str, Any]:
    ratio = a.scale * b.scale / out.scale
    if xnnpack and 2**-16 <= ratio < 2**8:
        return {"method": "float_product", "scale": ratio}
    return {"method": "product", **_multiplier(float(a.scale) * float(b.scale) / float(out.scale))}


def are_paired(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Whether neither of these shapes is broadcast."""
    return (1,) * len(b) + a == (1,) * len(a) + b


def _constants(
    name: str, a: Coding, b: Coding, out: Coding, match: str, swaps: bool
) -> dict[str, Any]:
    if match != "onnxruntime":
        xnnpack = match == "xnnpack" and a.dtype != "int16"  # which the delegate never takes
        if name == "mul":
            return _product(a, b, out, xnnpack)
        return _sum(a, b, out, name == "sub", xnnpack)
    if name == "mul":
        return _onnxruntime.product_constants(a, b, out)
    if name == "sub":
        return _onnxruntime.difference_constants(a, b, out)
    return _onnxruntime.sum_constants(a, b, out, swaps)


_SECTIONS = """
    Parameters
    ----------
    a, b : array_like or Array
        Codes of one type, int8, uint8 or int16. Their shapes broadcast.
    a_scale, b_scale, out_scale : float
        The value of one step of each operand, and of the result.
    a_zero_point, b_zero_point, out_zero_point : int, optional
        The code for zero in each operand, and in the result.
    clamp : (int, int), optional
        The least and greatest codes of the result, as a fused activation sets them.
    match : {"reference", "xnnpack", "onnxruntime"}, optional
        Whose bits to give: LiteRT's reference kernels, its default interpreter, or ONNX Runtime.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Codes of the operands' type. They saturate.

    Raises
    ------
    TypeError
        If the operands are not codes of one type.
    ValueError
        If the shapes do not broadcast, or a scale, a zero point or `clamp` is out of range.
"""


def _describer(name: str, *, may_swap: bool = True) -> Callable[..., Call]:
    """The three operators differ only in their names and their constants."""
    label = f"nn.{name}"

    def describe(
        a: Input,
        b: Input,
        *,
        a_scale: float,
        b_scale: float,
        out_scale: float,
        a_zero_point: int = 0,
        b_zero_point: int = 0,
        out_zero_point: int = 0,
        clamp: tuple[int, int] | None = None,
        match: str = "reference",
        out: Output = None,
        variant: str | None = None,
    ) -> Call:
        a_codes, dtype = _codes.codes(a, f"{label}: a")
        b_codes, b_dtype = _codes.codes(b, f"{label}: b")
        left = _codes.coding(dtype, a_scale, a_zero_point, f"{label}: a")
        right = _codes.coding(b_dtype, b_scale, b_zero_point, f"{label}: b")
        result = _codes.coding(dtype, out_scale, out_zero_point, f"{label}: out")
        low, high = _arguments.clamped(_dtypes.limits(dtype), clamp, label)
        match = _codes.runtime(match, label)
        _codes.check_wide(label, match, left, right, result)
        step = left.scale * right.scale if name == "mul" else max(left.scale, right.scale)
        _codes.check_ratio(step, result, label)
        swaps = may_swap and _onnxruntime.swaps_addends(a_codes.shape, b_codes.shape)
        constants: dict[str, Any] = {
            "a_zero_point": left.zero_point,
            "b_zero_point": right.zero_point,
        }
        constants |= {"zero_point": result.zero_point, "low": low, "high": high}
        constants |= _constants(name, left, right, result, match, swaps)
        if (name, dtype, match) == ("add", "int16", "xnnpack") and are_paired(
            a_codes.shape, b_codes.shape
        ):
            constants["method"] = "preshifted_sum"
        return _codes.call("nn_binary", label, out, variant, a=a_codes, b=b_codes, **constants)

    return describe


def _described(name: str, doc: str) -> Operator[...]:
    return _codes.named_operator("nn_binary", name, doc, _describer(name))


def shifted_sum(a: Any, b: Any, shifts: tuple[int, int], subtracts: bool, clamp: Any) -> Any:
    """Of int16 codes, each of which is first shifted right, with ties away from zero."""
    constants: dict[str, Any] = {"method": "difference" if subtracts else "sum", **_multiplier(1)}
    for prefix, shift in zip(("a_", "b_"), shifts, strict=True):
        constants |= _multiplier(2.0 ** -(15 + min(shift, 17)), prefix)
    return run_op("nn_binary", {"a": a, "b": b, "low": clamp[0], "high": clamp[1], **constants})


def fractional_product(a: Any, b: Any, clamp: Any, zero_point: int) -> Any:
    """Of int16 codes with 15 bits of fraction: it is rounded to 15 of them, and then to 7."""
    constants = {"method": "product", "multiplier": 1 << 16, "shift": -8, "zero_point": zero_point}
    return run_op("nn_binary", {"a": a, "b": b, "low": clamp[0], "high": clamp[1], **constants})


def ordered_add(a: Input, b: Input, **keywords: Any) -> Any:
    """`add` for a caller whose axes are in another order than ONNX Runtime's, and that has put the
    operands in that runtime's order itself."""
    return _describer("add", may_swap=False)(a, b, **keywords).run()


add = _described(
    "add",
    f"""Compute `a + b` on codes.
{_SECTIONS}
    Examples
    --------
    >>> clq.nn.add(np.int8([10, 100]), np.int8(4), a_scale=1, b_scale=0.5, out_scale=2).tolist()
    [6, 51]
    """,
)
sub = _described(
    "sub",
    f"""Compute `a - b` on codes.
{_SECTIONS}
    Examples
    --------
    >>> clq.nn.sub(np.int8([10, 100]), np.int8(4), a_scale=1, b_scale=0.5, out_scale=2).tolist()
    [4, 49]
    """,
)
mul = _described(
    "mul",
    f"""Compute `a * b` on codes.
{_SECTIONS}
    Examples
    --------
    >>> clq.nn.mul(np.int8([10, 100]), np.int8(4), a_scale=1, b_scale=0.5, out_scale=1).tolist()
    [20, 127]
    """,
)
