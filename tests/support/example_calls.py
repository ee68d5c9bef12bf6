"""Calls of every operator, for the tests that hold for all of them."""

import clquant as clq
import numpy as np
from clquant import acl

from tests.support import codes, floats
from tests.support.acl import Info, Lhs, Rhs, elements, per_channel, stored
from tests.support.nn_calls import nn_calls


def _quantizing(random):
    x, q = floats(random, (4, 7, 10)), codes(random, (4, 7, 10), np.int8)
    yield clq.scale_factor, {"x": x}
    yield clq.quantize_rows, {"x": x}
    for axis, group_size, shape in [
        (None, None, ()),
        (1, None, 7),
        (-1, 3, (4, 7, 4)),
        (1, 4, (4, 2, 10)),
    ]:
        groups = {"axis": axis, "group_size": group_size}
        parameters = {
            "scale": random.uniform(0.01, 1, shape),
            "zero_point": codes(random, shape, np.int8),
        }
        yield clq.choose_params, {"x": x, **groups}
        yield clq.quantize, {"x": x, **parameters, **groups}
        yield clq.dequantize, {"q": q, **parameters, **groups}
    for format in ("nvfp4", clq.Format("e3m2", group_size=4, group_rows=2)):
        yield clq.encode, {"x": x, "format": format}
        yield clq.fake_quantize, {"x": x, "format": format}
    at_random = {"rounding": "stochastic", "seed": 3}
    format = clq.Format("nf4", per_tensor=True, **at_random)
    yield clq.fake_quantize, {"x": x, "format": format, "global_scale": random.uniform(1, 2, 1)}
    yield clq.hadamard, {"x": x, "block_size": 4}
    yield clq.cast, {"x": x, "dtype": "float8_e4m3fn"}
    yield clq.cast, {"x": x, "dtype": "float8_e5m2", **at_random}
    yield clq.quantize_bias, {"bias": floats(random, (5, 1)), "scale": random.uniform(0.1, 1, 6)}
    yield clq.quantize_multiplier, {"scale": random.random((5, 6))}
    yield clq.smoothing_factors, {"x": x, "weight": floats(random, (3, 10)), "alpha": 0.7}


def _products(random):
    a, b = codes(random, (2, 1, 9, 20), np.uint8), codes(random, (3, 20, 11), np.int8)
    terms = {
        "a_zero_point": codes(random, (2, 1, 9), np.uint8),
        "b_zero_point": codes(random, (3, 11), np.int8),
        "bias": random.integers(-99, 99, 11),
        "output": clq.Dequantize(
            random.random(11), row_scale=random.random((3, 9)), bias=floats(random, 11)
        ),
    }
    yield clq.row_sums, {"a": b, "k": 7, "scalar": -3}
    yield clq.column_sums, {"b": b}
    yield clq.matmul, {"a": a, "b": b, **terms}
    yield clq.matmul, {"a": a, "b": clq.pack(b), **terms}
    yield clq.matmul, {"a": a[0, 0, 0], "b": b}
    yield clq.matmul, {"a": a, "b": b[0, :, 0]}
    yield clq.pack, {"b": b}
    yield clq.requantize, {"acc": codes(random, (3, 9, 11), np.int32), "stage": terms["output"]}
    x = floats(random, (2, 5, 20))
    yield (
        clq.fully_connected_hybrid,
        {"x": x, "weights": b[0].T, "weight_scale": random.random(11), "bias": floats(random, 11)},
    )
    left, right = (random.integers(-4, 5, each.shape).astype(np.float32) for each in (a, b))
    yield clq.gemm, {"a": left, "b": right, "c": floats(random, (9, 11)), "beta": 2}
    yield clq.gemm, {"a": left[0, 0, 0], "b": right, "c": floats(random, (3, 1)), "beta": 2}
    ruled = {"accumulator": clq.TensorCore("h100"), "initial": floats(random, (9, 11))}
    yield clq.gemm, {"a": left, "b": right, **ruled}
    yield clq.accumulate_biases, {"accum": x, "biases": floats(random, 20)}
    yield clq.fill_border, {"x": x, "border": (1, 2), "mode": "replicate"}


def _convolutions(random):
    x, w = codes(random, (2, 7, 8, 16), np.uint8), codes(random, (16, 3, 2, 16), np.int8)
    terms = {
        "x_zero_point": 200,
        "w_zero_point": codes(random, 16, np.int8),
        "bias": random.integers(-99, 99, 16),
        "output": clq.Requantize(random.random(16) / 2000, zero_point=-3),
    }
    yield clq.conv2d, {"x": x, "w": clq.pack(w), "padding": "same", "stride": (2, 1), **terms}
    yield clq.conv2d, {"x": x, "w": w, "padding": 2, "dilation": 2}
    yield clq.conv2d, {"x": x, "w": w[..., :1], "groups": 16, "padding": 1, **terms}
    x, w = (
        random.integers(-3, 4, shape).astype(np.float32) for shape in ((2, 3, 6, 5), (4, 3, 1, 1))
    )
    yield (
        clq.conv2d,
        {"x": x, "w": w, "layout": "nchw", "bias": floats(random, 4), "activation": "relu"},
    )


def _compute_library(random):
    a, b = elements(random, (2, 30, 9), "uint8"), elements(random, (2, 9, 35), "int8")
    lhs, rhs = Lhs(4, 4, 2), Rhs(4, 4, 3)
    yield acl.reshape_lhs, {"a": a, "lhs_info": lhs}
    yield acl.reshape_rhs, {"b": b, "rhs_info": rhs}
    yield acl.interleave4x4, {"a": a.reshape(2, 5, 6, 9), "reinterpret_input_as_3d": True}
    yield acl.transpose1xw, {"b": b}

    bias, stage = random.integers(-99, 99, 35), per_channel(random, 35, output_data_type=np.int8)
    for kernel, fields in [
        ("native", {"lhs_info": Lhs(4), "rhs_info": Rhs(4, 4)}),
        ("reshaped", {"lhs_info": lhs, "rhs_info": rhs}),
        ("reshaped", {"lhs_info": Lhs(4, 4), "rhs_info": rhs, "depth_output_gemm3d": 10}),
        (
            "reshaped_only_rhs",
            {"lhs_info": Lhs(4), "rhs_info": rhs, "reinterpret_input_as_3d": True},
        ),
        (
            "native",
            {
                "lhs_info": Lhs(4),
                "rhs_info": Rhs(4, 4),
                "reinterpret_input_as_3d": True,
                "depth_output_gemm3d": 10,
                "has_pad_y": True,
            },
        ),
    ]:
        info = Info(30, 35, 9, a_offset=-100, output_stage=stage, **fields)
        left, right = stored(
            a.reshape(2, 5, 6, 9) if info.reinterpret_input_as_3d else a, b, info, kernel
        )
        yield acl.gemmlowp, {"a": left, "b": right, "bias": bias, "info": info, "kernel": kernel}
    info = Info(30, 35, 9, lhs_info=lhs, rhs_info=rhs)
    left, right = stored(floats(random, a.shape), floats(random, (9, 35)), info, "reshaped")
    yield (
        acl.gemm,
        {
            "a": left,
            "b": right,
            "bias": floats(random, (30, 35)),
            "info": info,
            "kernel": "reshaped",
        },
    )

    sums = {"mm_result": random.integers(-(2**15), 2**15, (2, 5, 6, 35), np.int32), "bias": bias}
    vectors = {
        "vector_sum_col": clq.reference.column_sums(b),
        "vector_sum_row": clq.reference.row_sums(a),
    }
    yield (
        acl.offset_contribution,
        {**sums, **vectors, "k": 9, "a_offset": -5, "b_offset": 3, "output_stage": stage},
    )
    yield acl.quantize_down, {**sums, "multiplier": np.arange(35), "shift": 12}
    yield (
        acl.quantize_down_fixedpoint,
        {**sums, "multiplier": 2**30, "shift": stage.gemmlowp_shifts},
    )
    yield acl.quantize_down_float, {**sums, "multiplier": random.random(35) / 200}


def calls_of(op, seed=0):
    """Keyword arguments. Calls with one seed and with another differ only in their values."""
    random = np.random.default_rng(seed)
    families = {"acl": [_compute_library], "nn": [nn_calls]}
    makers = families.get(
        op.__module__.split(".")[1],
        [_convolutions] if op is clq.conv2d else [_quantizing, _products],
    )
    every = (call for make in makers for call in make(random))
    return [keywords for function, keywords in every if function is op]


def reference_of(op):
    families = {"acl": clq.reference.acl, "nn": clq.reference.nn}
    return getattr(families.get(op.__module__.split(".")[1], clq.reference), op.__name__)
