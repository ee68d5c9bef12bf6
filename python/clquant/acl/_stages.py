"""What the library's low-precision core does after its product: offsets, and an output stage."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from clquant._base import _dtypes
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._call import Call, operator
from clquant.acl._descriptors import (
    INT32_MAX,
    INT32_MIN,
    GEMMLowpOutputStageInfo,
    flag,
    is_set,
    refuse_if_set,
    required,
)

INTEGER, FIXED_POINT, FLOAT = "quantize_down", "quantize_down_fixedpoint", "quantize_down_float"
_INTEGER_FIELDS = (
    "gemmlowp_multiplier",
    "gemmlowp_shift",
    "gemmlowp_multipliers",
    "gemmlowp_shifts",
)


def int32_of(value: Any, what: str) -> int:
    number = _arguments.whole_number(value, what)
    if not INT32_MIN <= number <= INT32_MAX:
        raise ValueError(f"{what} must fit int32, but is {number}")
    return number


def _stage(
    kind: str,
    multiplier: Input,
    shift: Input,
    offset: int,
    bounds: tuple[int, int],
    dtype: DTypeLike,
    label: str,
) -> dict[str, Any]:
    types = ("uint8", "int8", "int16") if kind == FIXED_POINT else ("uint8", "int8")
    name = _dtypes.one_of(dtype, types, f"{label}: the output type of {kind}")
    offset = int32_of(offset, f"{label}: offset")
    if name == "int16" and offset:
        raise ValueError(f"{label}: int16 output is symmetric, so offset must be 0, not {offset}")
    least, most = (
        int32_of(bounds[0], f"{label}: min_bound"),
        int32_of(bounds[1], f"{label}: max_bound"),
    )
    low, high = max(least, _dtypes.limits(name)[0]), min(most, _dtypes.limits(name)[1])
    if low > high:
        raise ValueError(
            f"{label}: min_bound = {least} and max_bound = {most} leave no {name} code"
        )
    arguments = {"dtype": name, "rounding": kind, "zero_point": offset, "low": low, "high": high}
    if kind == FLOAT:
        return {**arguments, "scale": _arguments.finite_floats(multiplier, f"{label}: multiplier")}
    shifts = (-31 if kind == FIXED_POINT else 0, 31)
    return {
        **arguments,
        "multiplier": _arguments.integers(multiplier, "int32", f"{label}: multiplier"),
        "shift": _arguments.integers(shift, "int32", f"{label}: shift", shifts),
    }


def stage_kind(stage: GEMMLowpOutputStageInfo, label: str) -> str:
    kind = str(required(stage, GEMMLowpOutputStageInfo, f"{label}: output_stage").type).lower()
    if kind not in ("none", INTEGER, FIXED_POINT, FLOAT):
        raise ValueError(
            f'{label}: output_stage.type must be "none", "{INTEGER}", "{FIXED_POINT}" or '
            f'"{FLOAT}", not {stage.type!r}'
        )
    return kind


def scaling_field(stage: GEMMLowpOutputStageInfo, name: str, label: str) -> Any:
    """The single field, or its plural. The library sets both, to the same first value."""
    single, several = getattr(stage, name), getattr(stage, f"{name}s")
    if np.shape(single) != ():
        raise ValueError(f"{label}: {name} must be one integer. Per channel, use {name}s")
    if not is_set(stage, f"{name}s"):
        if stage.is_quantized_per_channel:
            raise ValueError(f"{label}: is_quantized_per_channel needs {name}s, one per column")
        return single
    if not stage.is_quantized_per_channel and np.shape(several) != (1,):
        raise ValueError(f"{label}: several {name}s need is_quantized_per_channel=True")
    if single and single != np.asarray(several).flat[0]:
        raise ValueError(f"{label}: {name} = {single} is not the first of {name}s. Leave it at 0")
    return several


def stage_arguments(
    stage: GEMMLowpOutputStageInfo, usual_type: DTypeLike | None, label: str
) -> dict[str, Any]:
    kind = stage_kind(stage, label)
    if kind == "none":
        others = tuple(name for name in vars(stage) if name not in ("type", "output_data_type"))
        refuse_if_set(stage, others, 'the type of the output stage is "none"', label)
        if stage.output_data_type is not None:
            _dtypes.one_of(
                stage.output_data_type, ("int32",), f"{label}: with no stage, output_data_type"
            )
        return {}
    per_channel = flag(stage.is_quantized_per_channel, f"{label}: is_quantized_per_channel")
    if kind == FLOAT:
        refuse_if_set(stage, _INTEGER_FIELDS, f"{FLOAT} uses gemmlowp_real_multiplier", label)
        multiplier, shift = stage.gemmlowp_real_multiplier, 0
        if per_channel != (np.shape(multiplier) != ()):
            raise ValueError(
                f"{label}: gemmlowp_real_multiplier must be one per column with "
                "is_quantized_per_channel=True, and otherwise one number"
            )
    else:
        refuse_if_set(stage, ("gemmlowp_real_multiplier",), f"only {FLOAT} uses it", label)
        multiplier, shift = (scaling_field(stage, name, label) for name in _INTEGER_FIELDS[:2])
    dtype = usual_type if stage.output_data_type is None else stage.output_data_type
    if dtype is None:
        raise ValueError(f"{label}: output_stage needs its output_data_type, such as np.uint8")
    bounds = stage.gemmlowp_min_bound, stage.gemmlowp_max_bound
    return _stage(
        kind, multiplier, shift, stage.gemmlowp_offset, bounds, dtype, f"{label}: output_stage"
    )


def int32_vector(value: Input | None, what: str) -> Any:
    return None if value is None else _arguments.integers(value, "int32", what, error=OverflowError)


def _on_sums(
    sums: Input,
    bias: Input | None,
    rest: dict[str, Any],
    out: Output,
    variant: str | None,
    label: str,
) -> Call:
    arguments = {
        "mm_result": _arguments.sums(sums, f"{label}: mm_result"),
        "bias": int32_vector(bias, f"{label}: bias"),
        **rest,
        "out": _arguments.destination(out, f"{label}: out"),
        "variant": variant,
    }
    return Call("offset_contribution", arguments, label)


@operator("offset_contribution", prefix="acl.")
def offset_contribution(
    mm_result: Input,
    vector_sum_col: Input | None = None,
    vector_sum_row: Input | None = None,
    bias: Input | None = None,
    *,
    k: int,
    a_offset: int = 0,
    b_offset: int = 0,
    output_stage: GEMMLowpOutputStageInfo | None = None,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Turn the raw product `a @ b` into `(a + a_offset) @ (b + b_offset) + bias`.

    The sums wrap in int32. `output_stage` is then applied, if there is one.

    Parameters
    ----------
    mm_result : array_like or Array
        The raw product, int32 `[..., M, N]`.
    vector_sum_col : array_like or Array, optional
        `clq.column_sums(b)`, which is needed unless `a_offset` is 0.
    vector_sum_row : array_like or Array, optional
        `clq.row_sums(a)`, which is needed unless `b_offset` is 0. For an `mm_result` of
        `[..., D, H, N]` it may be `[..., D * H]`.
    bias : array_like or Array, optional
        int32 `[N]`.
    k : int
        The length of each sum.
    a_offset, b_offset : int, default 0
        What is added to the codes of a and of b, so each is minus a zero point.
    output_stage : GEMMLowpOutputStageInfo, optional
        A stage, with its `output_data_type` set.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        int32 sums or the stage's codes, in the shape of `mm_result`.

    Raises
    ------
    TypeError
        If `mm_result` is not int32.
    ValueError
        If a vector is missing or has the wrong shape, `k` is negative, or the stage is not valid.
    OverflowError
        If a value of a vector or of `bias` does not fit int32.

    Examples
    --------
    >>> clq.acl.offset_contribution([[11]], [7], [3], k=2, a_offset=-1, b_offset=-2).tolist()
    [[2]]
    """
    label = "acl.offset_contribution"
    if int32_of(k, f"{label}: k") < 0:
        raise ValueError(f"{label}: k must be 0 or more, not {k}")
    rest = {
        "vector_sum_col": int32_vector(vector_sum_col, f"{label}: vector_sum_col"),
        "vector_sum_row": int32_vector(vector_sum_row, f"{label}: vector_sum_row"),
        "k": k,
        "a_offset": int32_of(a_offset, f"{label}: a_offset"),
        "b_offset": int32_of(b_offset, f"{label}: b_offset"),
        **({} if output_stage is None else stage_arguments(output_stage, None, label)),
    }
    return _on_sums(mm_result, bias, rest, out, variant, label)


@operator("offset_contribution", prefix="acl.")
def quantize_down(
    mm_result: Input,
    bias: Input | None = None,
    *,
    multiplier: Input,
    shift: Input,
    offset: int = 0,
    min_bound: int = INT32_MIN,
    max_bound: int = INT32_MAX,
    dtype: DTypeLike = np.uint8,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Compute `((mm_result + bias + offset) * multiplier) >> shift`, and clamp it.

    Each step wraps in int32.

    Parameters
    ----------
    mm_result : array_like or Array
        int32 sums, `[..., N]`.
    bias : array_like or Array, optional
        int32 `[N]`.
    multiplier : int or array_like
        An int32, or one for each column.
    shift : int or array_like
        From 0 to 31, or one such for each column.
    offset : int, default 0
        What is added to the sums before they are multiplied.
    min_bound, max_bound : int, optional
        The least and the greatest code. By default only `dtype` limits the codes.
    dtype : dtype, default np.uint8
        uint8 or int8.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Codes of `dtype`, in the shape of `mm_result`.

    Raises
    ------
    TypeError
        If `mm_result` is not int32, or the stage does not give `dtype`.
    ValueError
        If `shift` is out of range, a shape does not fit, or the bounds leave no code.
    OverflowError
        If a value of `bias` does not fit int32.

    Examples
    --------
    >>> clq.acl.quantize_down([10, -10], multiplier=3, shift=2, offset=1, dtype=np.int8).tolist()
    [8, -7]
    """
    label = f"acl.{INTEGER}"
    stage = _stage(INTEGER, multiplier, shift, offset, (min_bound, max_bound), dtype, label)
    return _on_sums(mm_result, bias, stage, out, variant, label)


@operator("offset_contribution", prefix="acl.")
def quantize_down_fixedpoint(
    mm_result: Input,
    bias: Input | None = None,
    *,
    multiplier: Input,
    shift: Input,
    offset: int = 0,
    min_bound: int = INT32_MIN,
    max_bound: int = INT32_MAX,
    dtype: DTypeLike = np.uint8,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Compute `(mm_result + bias) * multiplier / 2**(31 + shift) + offset`, and clamp it.

    It rounds twice: the product with ties up, and the shift with ties away from zero.

    Parameters
    ----------
    mm_result : array_like or Array
        int32 sums, `[..., N]`.
    bias : array_like or Array, optional
        int32 `[N]`.
    multiplier : int or array_like
        An int32 with 31 bits of fraction, or one for each column.
    shift : int or array_like
        From -31 to 31, or one such for each column. A positive shift goes right, so it is minus
        the shift of `clq.quantize_multiplier`.
    offset : int, default 0
        The output's zero point. It must be 0 for int16.
    min_bound, max_bound : int, optional
        The least and the greatest code. By default only `dtype` limits the codes.
    dtype : dtype, default np.uint8
        uint8, int8 or int16.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Codes of `dtype`, in the shape of `mm_result`.

    Raises
    ------
    TypeError
        If `mm_result` is not int32, or the stage does not give `dtype`.
    ValueError
        If `shift` or `offset` is out of range, a shape does not fit, or the bounds leave no code.
    OverflowError
        If a value of `bias` does not fit int32.

    Examples
    --------
    >>> clq.acl.quantize_down_fixedpoint([5, -5, -6], multiplier=2**30, shift=1, offset=9).tolist()
    [11, 8, 7]
    """
    label = f"acl.{FIXED_POINT}"
    stage = _stage(FIXED_POINT, multiplier, shift, offset, (min_bound, max_bound), dtype, label)
    return _on_sums(mm_result, bias, stage, out, variant, label)


@operator("offset_contribution", prefix="acl.")
def quantize_down_float(
    mm_result: Input,
    bias: Input | None = None,
    *,
    multiplier: Input,
    offset: int = 0,
    min_bound: int = INT32_MIN,
    max_bound: int = INT32_MAX,
    dtype: DTypeLike = np.uint8,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Compute `float32(mm_result + bias) * multiplier + offset`, then round and clamp it.

    Ties go away from zero.

    Parameters
    ----------
    mm_result : array_like or Array
        int32 sums, `[..., N]`.
    bias : array_like or Array, optional
        int32 `[N]`.
    multiplier : float or array_like
        The scale, or one for each column.
    offset : int, default 0
        The output's zero point.
    min_bound, max_bound : int, optional
        The least and the greatest code. By default only `dtype` limits the codes.
    dtype : dtype, default np.uint8
        uint8 or int8.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Codes of `dtype`, in the shape of `mm_result`.

    Raises
    ------
    TypeError
        If `mm_result` is not int32, or the stage does not give `dtype`.
    ValueError
        If `multiplier` is not finite, a shape does not fit, or the bounds leave no code.
    OverflowError
        If a value of `bias` does not fit int32.

    Examples
    --------
    >>> clq.acl.quantize_down_float([-1, 1], multiplier=0.5, offset=3).tolist()
    [3, 4]
    """
    label = f"acl.{FLOAT}"
    stage = _stage(FLOAT, multiplier, 0, offset, (min_bound, max_bound), dtype, label)
    return _on_sums(mm_result, bias, stage, out, variant, label)
