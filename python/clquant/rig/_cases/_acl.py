"""Compute Library's forms."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from clquant import acl, reference
from clquant.rig._case import Case, Values, make
from clquant.rig._cases._draw import Draw

_M, _N, _K = 30, 35, 21
_LHS: dict[str, Any] = {"m0": 4, "k0": 4, "v0": 2, "transpose": False}
_RHS: dict[str, Any] = {"n0": 4, "k0": 4, "h0": 3}
_BLOCKS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "native": ({"m0": 4}, {"n0": 4, "k0": 4}),
    "reshaped": (_LHS, _RHS),
    "reshaped_only_rhs": ({"m0": 4}, _RHS),
    "mmul": ({"m0": 4, "k0": 4}, _RHS),
}


def _reshapes() -> Iterator[Case]:
    for dtype in ("uint8", "int32"):
        d, quick = Draw("acl.reshape_lhs", dtype), dtype == "uint8"
        lhs = make("GEMMLHSMatrixInfo", **_LHS)
        yield d.case(a=d.codes((2, _M, _K), dtype), lhs_info=lhs, quick=quick)
        d = Draw("acl.reshape_rhs", dtype)
        rhs = make("GEMMRHSMatrixInfo", **_RHS)
        yield d.case(b=d.codes((2, _K, _N), dtype), rhs_info=rhs, quick=quick)
    d = Draw("acl.interleave4x4", "planes")
    yield d.case(a=d.codes((2, 5, 6, _K), "uint8"), reinterpret_input_as_3d=True, quick=True)
    d = Draw("acl.transpose1xw", "tails")
    yield d.case(b=d.codes((2, _K, _N), "uint8"), quick=True)


def _product(a: Values, b: Values, kernel: str, **fields: Any) -> dict[str, Any]:
    lhs, rhs = _BLOCKS[kernel]
    if kernel == "mmul" and a.itemsize > 1:
        lhs, rhs = {**lhs, "k0": 1}, {**rhs, "k0": 1, "h0": 4, "transpose": False}
    if kernel == "reshaped":
        a = reference.acl.reshape_lhs(a, acl.GEMMLHSMatrixInfo(**lhs))
    if kernel != "native":
        b = reference.acl.reshape_rhs(b, acl.GEMMRHSMatrixInfo(**rhs))
    fields["lhs_info"] = make("GEMMLHSMatrixInfo", **lhs)
    fields["rhs_info"] = make("GEMMRHSMatrixInfo", **rhs)
    info = make("GEMMKernelInfo", m=_M, n=_N, k=_K, **fields)
    return {"a": a, "b": b, "info": info, "kernel": kernel}


def _per_channel(d: Draw) -> dict[str, Any]:
    return make(
        "GEMMLowpOutputStageInfo",
        type="quantize_down_fixedpoint",
        gemmlowp_multipliers=d.integers(_N, 2**30, 2**31 - 1),
        gemmlowp_shifts=d.integers(_N, 8, 11),
        is_quantized_per_channel=True,
        output_data_type="int8",
    )


def _products() -> Iterator[Case]:
    for kernel in _BLOCKS:
        d = Draw("acl.gemmlowp", kernel)
        a, b = d.codes((2, _M, _K)), d.codes((2, _K, _N))
        fused = {"a_offset": -100, "b_offset": 9, "output_stage": _per_channel(d)}
        product = _product(a, b, kernel, **(fused if kernel == "reshaped_only_rhs" else {}))
        yield d.case(**product, quick=kernel == "reshaped")
    for kernel, dtype in (("reshaped", "float32"), ("native", "float16"), ("mmul", "float32")):
        d = Draw("acl.gemm", kernel, dtype)
        a, b, bias = (d.floats(shape, dtype) for shape in ((_M, _K), (_K, _N), (_M, _N)))
        yield d.case(
            **_product(a, b, kernel), bias=bias, alpha=0.3, beta=-1.7, quick=kernel == "reshaped"
        )


def _stages() -> Iterator[Case]:
    d = Draw("acl.offset_contribution", "per_channel")
    yield d.case(
        mm_result=d.integers((2, _M, _N), -(2**16), 2**16),
        vector_sum_col=d.integers((2, _N), -2000, 2000),
        vector_sum_row=d.integers((2, _M), -2000, 2000),
        bias=d.integers(_N, -999, 999),
        k=_K,
        a_offset=-5,
        b_offset=3,
        output_stage=_per_channel(d),
        quick=True,
    )
    for stage in ("quantize_down", "quantize_down_fixedpoint", "quantize_down_float"):
        d = Draw(f"acl.{stage}", "ties")
        scaling: dict[str, Any] = {"multiplier": d.scales(_N, -9, -1)}
        if stage == "quantize_down":
            scaling = {"multiplier": d.integers(_N, 1, 99), "shift": d.integers(_N, 0, 20)}
        elif stage == "quantize_down_fixedpoint":
            multipliers = d.sprinkled(d.integers(_N, 2**30, 2**31 - 1), [2**30], 2)
            scaling = {"multiplier": multipliers, "shift": d.integers(_N, -2, 12)}
        yield d.case(mm_result=d.sums((101, _N)), offset=120, min_bound=3, **scaling, quick=True)


MAKERS = (_products, _reshapes, _stages)
