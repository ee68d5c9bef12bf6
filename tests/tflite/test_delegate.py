"""With match="xnnpack", a node that the delegate declines follows LiteRT's optimized kernels."""

import numpy as np
import pytest
from clquant import tflite

from tests.support import codes
from tests.support.tflite_builder import Op, Tensor, build, constant, delegated
from tests.support.tflite_cases import MAKERS, integers, like, quantized
from tests.support.tflite_checks import (
    MATCHES,
    MODELS,
    assert_like_litert_on_random_inputs,
)

PRODUCTS = ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"]
UNARY = ["ELU", "LEAKY_RELU", "LOGISTIC", "TANH"]
BINARY = ["ADD", "MUL", "SUB"]


def bare_bias(op):
    if op.inputs[2] is None:
        op.inputs[2] = constant(np.zeros(op.outputs[0].shape[-1], np.int32))
    op.inputs[2].scale = None
    op.outputs[0].scale = max(op.outputs[0].scale, 0.125)  # or LiteRT minds the missing scale


def other_axis(op):
    for tensor in (op.inputs[0], op.outputs[0]):
        tensor.shape = (1,) * (2 - len(tensor.shape)) + tensor.shape
    op.outputs[0].axis = 1


def weights_on_another_axis(op):
    op.inputs[1].axis = 1


def seven_axes(op):
    for tensor in (op.inputs[0], op.outputs[0]):
        tensor.shape = (1,) * (7 - len(tensor.shape)) + tensor.shape


def unknown_rank(op):
    op.outputs[0].shape = ()


def a_dead_channel(op):
    weights = op.inputs[1]
    weights.axis = 0 if op.name == "CONV_2D" else 3
    weights.scale = np.resize(weights.scale, weights.shape[weights.axis])
    weights.scale[-1] = 0 if len(weights.scale) > 1 else 1e-39


def no_depth_multiplier(op):
    op.options["depthMultiplier"] = 0


def a_matrix_of_axes(op):
    op.inputs[1] = constant(op.inputs[1].data[None])
    op.options["keepDims"], op.outputs[0].shape = False, ()


def cases(change, names, dtypes=("int8", "uint8")):
    return [
        pytest.param(name, dtype, change, id=f"{name}-{dtype}-{change.__name__}")
        for name in names
        for dtype in dtypes
        if dtype in MAKERS[name][1]
    ]


@pytest.mark.parametrize(
    ("name", "dtype", "change"),
    [
        *cases(bare_bias, PRODUCTS),
        *cases(other_axis, [*PRODUCTS, *UNARY, *BINARY, "MAX_POOL_2D"]),
        *cases(weights_on_another_axis, PRODUCTS, ["uint8"]),
        *cases(seven_axes, UNARY + BINARY),
        *cases(unknown_rank, PRODUCTS[:2], ["int8", "float32"]),
        *cases(a_dead_channel, PRODUCTS[:2], ["int8", "float32"]),
        *cases(no_depth_multiplier, ["DEPTHWISE_CONV_2D"]),
        *cases(a_matrix_of_axes, ["MEAN"]),
    ],
)
def test_what_the_delegate_declines(random, name, dtype, change):
    for _ in range(MODELS):
        op = MAKERS[name][0](random, dtype)
        change(op)
        assert not delegated(build(op))
        assert_like_litert_on_random_inputs(random, build(op), "xnnpack")


@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (1, 2)])
def test_only_a_pointwise_dynamic_range_layer_has_a_scale_for_each_pixel(random, stride, groups):
    scales = np.float32(random.uniform(0.01, 0.02, 6))
    weights = constant(codes(random, (6, 1, 1, 8 // groups), np.int8), scales)
    bias = constant(np.float32(random.standard_normal(6)))
    x, output = Tensor((2, 4, 4, 8), np.float32), Tensor((2, 4 // stride, 4, 6), np.float32)
    op = Op("CONV_2D", [x, weights, bias], [output], "Conv2DOptions", strideH=stride, strideW=1)
    assert_like_litert_on_random_inputs(random, build(op), "xnnpack")


@pytest.mark.parametrize("channels", [3, 6, 21])
def test_a_dynamic_range_depthwise_layer_of_any_width(random, channels):
    scales = np.float32(random.uniform(0.01, 0.02, channels))
    weights = constant(codes(random, (1, 3, 3, channels), np.int8), scales, axis=3)
    bias = constant(np.float32(random.standard_normal(channels)))
    x, output = (Tensor((1, 5, 5, channels), np.float32) for _ in range(2))
    options = {"strideH": 1, "strideW": 1, "depthMultiplier": 1}
    op = Op("DEPTHWISE_CONV_2D", [x, weights, bias], [output], "DepthwiseConv2DOptions", **options)
    assert_like_litert_on_random_inputs(random, build(op), "xnnpack")


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize(
    ("source", "target", "scale", "zero_point"),
    [
        ("uint8", "uint8", 1 / 255, 0),
        ("uint8", "uint8", 1 / 128, 0),
        ("uint8", "uint8", 1 / 1000, 7),
        ("int8", "int8", 1.0009 / 256, -128),
        ("int8", "int16", 1 / 32768, 0),
        ("uint8", "int16", 1 / 60000, -30000),
    ],
)
def test_softmax_with_an_unusual_output(random, source, target, scale, zero_point, match):
    x, output = quantized(random, (200, 10), source), Tensor((200, 10), target, scale, zero_point)
    content = build(Op("SOFTMAX", [x], [output], "SoftmaxOptions", beta=1.0))
    assert_like_litert_on_random_inputs(random, content, match)


@pytest.mark.parametrize("name", ["ADD", "SUB"])
def test_an_activations_bound_where_the_scales_are_declined(random, name):
    for zero_point in (-3, 0, 4, 7):
        a, b = Tensor((500,), "int8", 0.04), Tensor((500,), "int8", 1e-4)
        output = Tensor((500,), "int8", 0.4, zero_point)
        op = Op(name, [a, b], [output], f"{name.title()}Options", fusedActivationFunction=2)
        assert not delegated(build(op))
        assert_like_litert_on_random_inputs(random, build(op), "xnnpack")


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_declined_change_of_scale(random, dtype):
    shape = (1, 1, 1, 1, 1, 5, 9)
    op = Op("QUANTIZE", [Tensor(shape, dtype, 1 / 32, 100)], [Tensor(shape, dtype, 1 / 8, 90)])
    assert_like_litert_on_random_inputs(random, build(op), "xnnpack")


@pytest.mark.parametrize("name", ["MEAN", "DEQUANTIZE"])
def test_the_optimized_kernels_that_are_refused(random, name):
    x, floats = Tensor((1, 3, 3, 4), "int8", 0.03, 5, axis=1), Tensor((1, 3, 3, 4), np.float32)
    pooled = like(x, (1, 1, 1, 4))
    op = {
        "MEAN": Op(name, [x, integers([1, 2])], [pooled], "ReducerOptions", keepDims=True),
        "DEQUANTIZE": Op(name, [x], [floats]),
    }[name]
    assert not delegated(build(op))
    assert_like_litert_on_random_inputs(random, build(op), "reference")
    with pytest.raises(ValueError, match=r'declines it.*match="reference"'):
        tflite.load(build(op), match="xnnpack")


def test_a_pool_that_changes_the_scale(random):
    """LiteRT's own kernels copy its codes. The delegate fails, or rescales a window of one."""
    op = MAKERS["MAX_POOL_2D"][0](random, "int8")
    op.options.update(strideH=1, strideW=1)
    op.outputs[0].shape, op.outputs[0].scale = (), 1.3 * op.inputs[0].scale
    assert_like_litert_on_random_inputs(random, build(op), "reference")
    with pytest.raises(ValueError, match="differ in scale or zero point"):
        tflite.load(build(op), match="xnnpack")
