"""One-operator models with random options, against ONNX Runtime."""

import os

import numpy as np
import pytest
from clquant.onnx import load
from clquant.onnx._operators import OPERATORS

from tests.runtime import test_oclgrind
from tests.support import assert_same, simulated
from tests.support.onnx_builder import Builder, assert_as_onnx_runtime
from tests.support.onnx_cases import CASES, PRODUCTS, one_operator
from tests.support.onnx_node import skip_unless_it_saturates

MODELS = int(os.environ.get("CLQUANT_TEST_MODELS", "4"))


def test_every_operator_has_a_case():
    parts_of_others = {"ConstantOfShape", "Not", "Range", "ReduceProd", "Size", "Sum"}
    between_codes = {"QDQAdd", "QDQConv", "QDQMul", "QDQSub"}  # which have a file of their own
    assert OPERATORS.keys() - CASES.keys() == parts_of_others | between_codes


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    for seed in range(MODELS):
        add, content = one_operator(name, seed)
        assert_as_onnx_runtime(content, add.feeds, bound=add.bound)


@pytest.mark.parametrize("codes", [np.uint8, np.int8])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_nan_quantizes_to_the_least_code(codes, axis):
    add = Builder(codes=codes)
    x = add.rng.choice(np.float32([np.nan, -np.nan, np.inf, -np.inf, 3e9, -3e9, 1]), (67, 67))
    pair = (each if axis is None else np.full(67, each) for each in add.pair())
    y = add("QuantizeLinear", add.given(x), *pair, axis=axis)
    assert_as_onnx_runtime(add.content(y), add.feeds)


@pytest.mark.parametrize("ends", [(np.inf, -1), (-np.inf, 1), (3e38, -3e38), (1e-44, 0), (0, 0)])
def test_a_dynamic_scale_of_zero_or_infinity(ends):
    add = Builder()
    results = add("DynamicQuantizeLinear", add.given(np.float32([*ends, 0])), outputs=3)
    assert_as_onnx_runtime(add.content(*results), add.feeds)


@pytest.mark.parametrize("name", ["Cast", "Clip", "IsInf", "IsNaN", "Relu", "Sign"])
def test_floats_at_their_limits(name):
    add = Builder()
    sizes = np.float32([np.nan, np.inf, 0, 1e-40, 1.5, 300.7, 7e4, 3e9, 1e19])
    x = add.given(np.tile([*sizes, *-sizes], 3))
    outputs = [add(name, x, to=to) for to in ((2, 3, 5, 6, 7) if name == "Cast" else [None])]
    assert_as_onnx_runtime(
        add.content(*outputs, add("QuantizeLinear", x, np.float32(1))), add.feeds
    )


@pytest.mark.parametrize("name", ["ConvInteger", "QLinearAveragePool", "QLinearConv"])
def test_volumes(name):
    add = Builder()
    x, window = add.input((2, 6, 4, 5, 7)), {"pads": [1, 0, 2, 0, 1, 1], "strides": [1, 2, 2]}
    weights = add.values((4, 3, 2, 2, 3), np.int8)
    if name == "ConvInteger":
        x, _, zero_point = add("DynamicQuantizeLinear", add("Cast", x, to=1), outputs=3)
        zero_point = add("Add", zero_point, np.uint8(9))
        y = add(name, x, weights, zero_point, group=2, **window)
    elif name == "QLinearConv":
        skip_unless_it_saturates()
        operands = *add.pair(), weights, np.float32(0.004), np.int8(0), *add.pair(0.1)
        y = add(name, x, *operands, group=2, **window)
    else:
        whole = {"ceil_mode": 1, "count_include_pad": 1}
        y = add(name, x, *add.pair(), *add.pair(), kernel_shape=[2, 2, 3], **window, **whole)
    assert assert_as_onnx_runtime(add.content(y), add.feeds, "onnxruntime_avx2").outputs[0].exact


@pytest.mark.parametrize("rounding", ["round_prefer_ceil", "round_prefer_floor"])
@pytest.mark.parametrize("mode", ["asymmetric", "half_pixel"])
def test_a_nearest_resize_of_places_that_float32_moves_off_a_tie(rounding, mode):
    add = Builder()
    x = add.given(np.arange(14 * 7, dtype=np.uint8).reshape(14, 7))
    options = {"coordinate_transformation_mode": mode, "nearest_mode": rounding}
    sizes = np.int64([[size, size] for size in range(2, 40)])
    outputs = (add("Resize", x, "", "", each, **options) for each in sizes)
    assert_as_onnx_runtime(add.content(*outputs), add.feeds)


def test_steps_on_a_shape_that_have_no_form_on_the_host():
    add = Builder()
    x = add("DequantizeLinear", add.input((2, 7, 3)), *add.pair())
    sizes = add("Shape", x)
    outputs = add("ArgMax", sizes), add("Pad", sizes, np.int64([1, 2])), add("ReduceMean", sizes)
    assert_as_onnx_runtime(add.content(x, *outputs), add.feeds)


def test_a_transposed_convolution_of_several_runs(each_context):
    add = Builder(0, np.int8, opset=19)
    x, (weights, _) = add.input((2, 150, 4, 5), np.float32), add.weights((150, 6, 4, 3))
    y = add("ConvTranspose", x, weights, add.values(6, np.float32), strides=[2, 2], pads=[1] * 4)
    assert assert_as_onnx_runtime(add.content(y), add.feeds).outputs[0].exact


def test_float_convolutions_with_a_gpus_launches():
    with simulated("gpu"):
        test_operator("Conv")


@pytest.mark.parametrize(
    ("side", "channels", "filters", "groups"),
    [(9, 33, 70, 1), (5, 130, 150, 1), (21, 3, 5, 1), (7, 37, 37, 37)],
)
def test_a_float_convolution_of_several_tiles_and_runs(
    each_context, side, channels, filters, groups
):
    """Few pixels make the runs longer."""
    add = Builder(0, np.int8, opset=19)
    x = add.input((2, channels, side, side), np.float32)
    weights, _ = add.weights((filters, channels // groups, 3, 3))
    y = add("Conv", x, weights, add.values(filters, np.float32), pads=[1] * 4, group=groups)
    assert assert_as_onnx_runtime(add.content(y), add.feeds).outputs[0].exact


@pytest.mark.parametrize("name", PRODUCTS)
def test_saturated_sums(name):
    skip_unless_it_saturates()
    for seed in range(0, MODELS, 2):
        add, content = one_operator(name, seed)
        assert_as_onnx_runtime(content, add.feeds, "onnxruntime_avx2")


@pytest.mark.parametrize("name", CASES)
def test_inputs_that_are_joined_get_their_own_results(name):
    add, content = one_operator(name, 0)
    model, first = load(content), add.feeds
    second = {key: np.flip(x) for key, x in first.items()}
    results = (
        model(feeds)
        for feeds in (
            first,
            second,
            {x: np.concatenate(np.atleast_1d(first[x], second[x])) for x in first},
        )
    )
    each_output = zip(*(y if isinstance(y, tuple) else (y,) for y in results), strict=True)
    for tensor, (a, b, both) in zip(model.outputs, each_output, strict=True):
        expected = np.concatenate(np.atleast_1d(a, b))
        if tensor.exact:
            assert_same(both, expected)
        else:
            np.testing.assert_allclose(np.float64(both), expected, rtol=0, atol=add.bound)


@pytest.mark.skipif(not test_oclgrind.DRIVER.exists(), reason="Oclgrind is not installed")
def test_the_tiles_of_float_convolutions_are_clean_under_oclgrind(tmp_path):
    script = """
x, w, starts = np.ones((2, 40), "f"), np.ones((17, 5), "f"), np.arange(3, dtype=np.int32)
terms = np.int32([[k, 2 * (k == 16)] for k in range(17)])
operands = {"x": x, "w": w, "bias": w[0], "starts": starts, "terms": terms, "fuses": 1}
doubts = {
    "estimates": np.int16([0, 128]).repeat(48).reshape(2, 3, 16), "x": np.ones((2, 48), "b"),
    "starts": 16 * starts % 32, "taps": np.int32([0, 16]), "w": np.ones((16, 1, 2, 16), "B"),
    "filters": np.float32([[1, 0, 2]] * 16), "margins": np.float32([[0, 1]] * 16), "widest_base": 1,
    "channels": 16, "x_scale": 1, "scale": 1, "dtype": "int8",
}
with support.simulated("gpu"):
    run = clq._runtime._call.run_op
    assert (run("ordered_sums", operands) == 18).all()
    assert run("settle_ties", doubts).ravel().tolist() == [34] * 48 + [0] * 48
"""
    assert test_oclgrind.report_on(script, tmp_path) == ""
