"""A product with a residual or a table gives what nn's operators would make of its codes.

Fusion is what sets these arguments, so the tests pass them straight to the core. Most cases have
one stage and both post-ops, since each other choice is another program.
"""

import clquant as clq
import numpy as np
import pytest
from clquant import _core
from clquant._runtime._call import Call, find_operator

from tests.support import any_layout, assert_same, codes, on_device_reversed

METHODS = {
    "sum": ("add", "reference"),
    "difference": ("sub", "reference"),
    "product": ("mul", "reference"),
    "shifted_sum": ("add", "xnnpack"),
    "float_product": ("mul", "xnnpack"),
    "fused_sum": ("add", "onnxruntime"),
    "float_difference": ("sub", "onnxruntime"),
}


def described(name, *operands, **options):
    return find_operator(name).describe(*operands, **options)


def with_post_ops(random, name, x, w, method="shifted_sum", posts="both", dtype="int8", **options):
    """A call with post-ops, and the result of its steps one by one."""
    depth = x.shape[-1] if name == "matmul" else w[0].size
    middle = 128 * (dtype == "uint8")
    options["output"] = clq.Requantize(
        np.float32(0.01 / np.sqrt(depth)), zero_point=middle + 3, dtype=dtype, rounding="half_even"
    )
    call = described(name, x, w, **options)
    options.pop("variant", None)
    expected = getattr(clq.reference, name)(x, w, **options)
    if posts != "table":
        operator, match = METHODS[method]
        residual = codes(random, expected.shape, dtype)
        rule = {"a_scale": 0.03, "b_scale": 0.02, "out_scale": 0.045, "match": match}
        rule |= {"a_zero_point": middle + 3, "b_zero_point": middle - 9}
        rule |= {"out_zero_point": middle + 5, "clamp": (middle - 110, middle + 120)}
        constants = described(f"nn.{operator}", expected, residual, **rule).arguments
        assert constants["method"] == method
        call.arguments |= {f"residual_{key}": value for key, value in constants.items()}
        call.arguments["residual"] = any_layout(random, residual)
        expected = getattr(clq.reference.nn, operator)(expected, residual, **rule)
    if posts != "residual":
        table = codes(random, 256, random.choice(["int8", "uint8"]))
        call.arguments["table"] = table
        expected = table[expected.astype(int) - np.iinfo(dtype).min]
    return call, expected


def check(random, name, x_shape, w_shape, **options):
    x, w = codes(random, x_shape, np.int8), codes(random, w_shape, np.int8)
    options["a_zero_point" if name == "matmul" else "x_zero_point"] = -5
    call, expected = with_post_ops(random, name, x, w, **options)
    assert_same(call.run(), expected)


@pytest.fixture
def product_variants():
    """A CPU's variants all end in one function, and a GPU's in several."""
    on_cpu = clq.current_context().device.kind == "cpu"
    return clq.variants(clq.matmul)[: 1 if on_cpu else None]


@pytest.mark.parametrize("method", METHODS)
def test_each_method_is_that_of_the_operator(random, method, product_variants):
    for variant in product_variants:
        check(random, "matmul", (150, 40), (40, 83), method=method, variant=variant)


@pytest.mark.parametrize(("posts", "dtype"), [("residual", "uint8"), ("table", "uint8")])
def test_either_post_op_works_alone(random, posts, dtype):
    check(random, "matmul", (70, 40), (40, 48), posts=posts, dtype=dtype)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((300, 64), (64, 272)),
        ((3, 200), (200, 70)),
        ((2, 1, 33, 20), (3, 20, 24)),
        ((40,), (40, 50)),
        ((50, 40), (40,)),
    ],
)
def test_products_of_any_shape(random, a, b, product_variants):
    for variant in product_variants:
        check(random, "matmul", a, b, variant=variant)


CONVOLUTIONS = {
    "pointwise": ((2, 9, 7, 32), (24, 1, 1, 32), {}),
    "implicit GEMM": ((2, 9, 7, 16), (40, 3, 3, 16), {"padding": "same"}),
    "first layer": ((3, 21, 19, 3), (16, 3, 3, 3), {"stride": 2}),
    "im2col in parts": ((2, 15, 14, 5), (19, 3, 3, 5), {"w_zero_point": 7}),
    "wide groups": ((2, 13, 14, 32), (36, 2, 2, 16), {"groups": 2}),
    "depthwise": ((2, 9, 7, 20), (20, 3, 3, 1), {"groups": 20, "padding": 1}),
    "channels first": ((2, 16, 9, 7), (20, 16, 3, 3), {"layout": "nchw"}),
    "narrow accumulator": (
        (2, 5, 7, 8),
        (21, 1, 1, 8),
        {"accumulator": clq.Accumulator(14, "wrap")},
    ),
}


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_each_kind_of_convolution(random, kind, each_context):
    x, w, options = CONVOLUTIONS[kind]
    check(random, "conv2d", x, w, **options)


@pytest.mark.parametrize(
    ("name", "x", "w"),
    [("matmul", (400, 40), (40, 48)), ("conv2d", (160, 5, 7, 16), (24, 3, 3, 16))],
)
def test_a_call_in_parts_cuts_its_residual(random, name, x, w, each_context):
    """The dense copy of a reversed operand is a workspace that grows with the result."""
    zero_point = {"a_zero_point" if name == "matmul" else "x_zero_point": -5}
    operands = codes(random, x, np.int8), codes(random, w, np.int8)
    call, expected = with_post_ops(random, name, *operands, **zero_point)
    call.arguments["a" if name == "matmul" else "x"] = on_device_reversed(operands[0])
    call.arguments["residual"] = np.ascontiguousarray(call.arguments["residual"])
    handle = clq.current_context()._handle
    usual = _core.swap_workspace_limit(handle, 1024)
    try:
        assert_same(call.run(), expected)
    finally:
        _core.swap_workspace_limit(handle, usual)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"residual": np.zeros((4, 6), np.uint8)}, TypeError, "the stage's type, int8, not uint8"),
        ({"residual": np.zeros(6, np.int8)}, ValueError, r"result's shape, \(4, 6\), not \(6,\)"),
        ({"table": np.zeros(255, np.int8)}, ValueError, "an entry for each code"),
        ({"residual": None, "dtype": "int16"}, TypeError, "a stage of int8 or uint8, not int16"),
    ],
)
def test_operands_that_do_not_fit_are_refused(random, change, error, message):
    call, _ = with_post_ops(random, "matmul", np.ones((4, 5), np.int8), np.ones((5, 6), np.int8))
    with pytest.raises(error, match=message):
        Call(call.op, call.arguments | change).check()
