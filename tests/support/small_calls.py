"""Small, ragged calls that reach every portable kernel, for a simulator to run."""

import clquant as clq
import numpy as np

from tests import support
from tests.support import (
    STAGE_ROUNDINGS,
    assert_as_reference,
    assert_same,
    codes,
    floats,
    transposed,
)
from tests.support.example_calls import calls_of, reference_of
from tests.support.nn_calls import nn_calls


def products():
    random = np.random.default_rng(0)
    for variant in ("portable", "portable_tiled"):
        a, b = codes(random, (2, 1, 5, 21), np.uint8), codes(random, (2, 21, 7), np.int8)
        zero_points = {
            "a_zero_point": codes(random, 5, np.uint8),
            "b_zero_point": codes(random, 7, np.int8),
        }
        stage = clq.Requantize(random.random(7) / 500)
        assert_as_reference(
            "matmul", a, b, bias=np.arange(7), output=stage, variant=variant, **zero_points
        )
        a, b = codes(random, (66, 80), np.int8), transposed(codes(random, (80, 67), np.uint8))
        packed = clq.pack(b, variant=variant)
        assert_as_reference("matmul", a, packed, variant=variant)
        weight, bias, x = (
            floats(random, (9, 19)),
            floats(random, 9),
            floats(random, (3, 19), np.float64),
        )
        assert_same(
            clq.Linear(weight, bias, variant=variant)(x), clq.reference.Linear(weight, bias)(x)
        )


def the_rest():
    random = np.random.default_rng(1)
    for dtype in support.FLOATS:
        x = floats(random, (3, 37), dtype)
        q, scales = assert_as_reference("quantize_rows", x)
        assert_as_reference("dequantize", q, scales, axis=0, dtype=dtype)
    for rounding in ("half_away", "half_up", "floor", "truncate"):
        assert_as_reference("quantize", np.arange(-9, 9, dtype=np.float32), 4, rounding=rounding)
    assert_as_reference("scale_factor", floats(random, (2, 1100)))
    x = floats(random, (3, 9, 5, 2)).transpose(3, 1, 0, 2)
    for axis, group_size in [(None, None), (1, None), (3, None), (1, 4), (3, 2)]:
        keywords = {"axis": axis, "group_size": group_size}
        assert_as_reference(
            "quantize", x, *assert_as_reference("choose_params", x, **keywords), **keywords
        )
    b = codes(random, (2, 70, 21), np.uint8)
    assert_as_reference("row_sums", b, variant="portable")
    assert_as_reference("column_sums", b, k=69, scalar=130000)
    for rounding in STAGE_ROUNDINGS:
        stage = clq.Requantize(random.random(19) / 200, rounding=rounding)
        assert_as_reference("requantize", codes(random, (2, 19), np.int16).astype(np.int32), stage)
    assert_as_reference("quantize_bias", floats(random, 5), 0.01)
    assert_as_reference("quantize_multiplier", random.random(5))
    accum, biases = floats(random, (2, 19)), floats(random, 19)
    assert_same(clq.accumulate_biases(accum.copy(), biases), accum + biases)


def floats_and_borders():
    random = np.random.default_rng(2)
    for dtype, order in (("float32", np.asarray), ("float16", transposed)):
        a, b, c = (
            random.integers(-4, 5, shape).astype(dtype) for shape in ((2, 5, 19), (19, 7), 7)
        )
        for variant in ("portable", "portable_tiled"):
            assert_as_reference("gemm", a, order(b), c, beta=2, variant=variant)
    x = clq.to_device(codes(random, (2, 3, 6, 7), np.int16))[:, ::2]
    expected = clq.reference.fill_border(x.numpy(), (1, 2, 0, 3), "replicate")
    assert_same(clq.fill_border(x, (1, 2, 0, 3), "replicate"), expected)


def compute_library():
    for name in clq.reference.acl.__all__:
        op = getattr(clq.acl, name)
        for keywords in calls_of(op)[-3:]:
            assert_same(op(**keywords), reference_of(op)(**keywords))


def convolutions():
    random = np.random.default_rng(3)
    x, stage = codes(random, (2, 4, 5, 6), np.uint8), clq.Requantize(random.random(6) / 900)
    for inputs, groups in ((6, 1), (1, 6), (3, 2)):
        w = codes(random, (6, 2, 3, inputs), np.int8)
        options = {"padding": "same", "stride": (2, 1), "groups": groups, "variant": "portable"}
        assert_as_reference("conv2d", x, w, x_zero_point=9, output=stage, **options)
    x, w = (
        random.integers(-3, 4, shape).astype(np.float32) for shape in ((1, 5, 6, 5), (3, 3, 3, 5))
    )
    assert_as_reference(
        "conv2d", x, w, padding=1, bias=[1, 2, 3], algorithm="winograd_2x2", variant="portable"
    )


def mobile_layers():
    random = np.random.default_rng(3)
    stage = clq.Requantize(0.002)
    for x_shape, w_shape, options in [
        ((2, 6, 5, 8), (8, 3, 3, 1), {"groups": 8, "stride": 2, "padding": 1}),
        ((1, 5, 6, 3), (7, 3, 3, 3), {"padding": ((2, 0), (1, 3))}),
        ((1, 3, 3, 24), (12, 1, 1, 24), {}),
    ]:
        x, w = codes(random, x_shape, np.uint8), codes(random, w_shape, np.uint8)
        options |= {"x_zero_point": 9, "w_zero_point": 131, "variant": "portable_tiled"}
        assert_as_reference("conv2d", x, w, output=stage, **options)
    x = codes(random, (2, 7, 9, 12), np.int8)
    for op, keywords in [
        (clq.nn.max_pool2d, {"size": 3, "stride": 2, "padding": "same"}),
        (clq.nn.mean, {"axis": (1, 2)}),
        (clq.nn.add, {"b": x[:, :1, :1], "a_scale": 0.5, "b_scale": 0.3, "out_scale": 0.7}),
    ]:
        assert_same(op(x, **keywords), reference_of(op)(x, **keywords))


def nn_kernels():
    for op, keywords in nn_calls(np.random.default_rng(3)):
        assert_same(op(**keywords), reference_of(op)(**keywords))
