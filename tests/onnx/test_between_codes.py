"""The nodes that ONNX Runtime leaves in float between codes, which clquant runs on the codes."""

import functools

import clquant as clq
import numpy as np
import pytest

from tests.support.onnx_builder import Builder, assert_as_onnx_runtime

F = np.float32


def dequantized(add, codes, pair):
    """An input's int8 codes stay signed, and so their readers stay in float."""
    return add("DequantizeLinear", add.given(codes), *pair)


def labels_of(model):
    [graph] = model._runner._graphs()
    return [label for node in graph.nodes for label in node.members or [node.label]]


def assert_settled(add, y, pair):
    model = assert_as_onnx_runtime(add.content(add("QuantizeLinear", y, *pair)), add.feeds)
    assert model.outputs[0].exact
    assert [each.operator for each in model.float_nodes] == ["Conv"]
    assert "settle_ties" in labels_of(model)
    return model


@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((2, 272, 12, 13), (40, 1, 1), {}),  # three runs, and several groups of places
        ((3, 144, 13, 23), (96, 1, 1), {}),  # Hopper makes its own estimates of these two
        ((2, 1088, 8, 9), (544, 1, 1), {"strides": [2, 1], "pads": [1, 0, 0, 0]}),
        ((3, 24, 9, 9), (13, 1, 1), {"strides": [2, 2]}),  # nothing in vectors
        ((1, 32, 7, 6), (24, 3, 3), {"pads": [1, 0, 1, 2], "dilations": [1, 2]}),  # longer runs
        ((2, 5, 150), (9, 3), {"pads": [1, 1]}),
    ],
)
def test_convolutions(each_context, image, filters, options):
    add = Builder(0, np.int8, opset=19)
    pair, shape = add.pair(), (filters[0], image[1], *filters[1:])
    y = add.convolution(dequantized(add, add.values(image), pair), pair[0], shape, **options)
    assert_settled(add, y, add.pair(0.02 * np.sqrt(np.prod(shape[1:]))))


@pytest.mark.parametrize("scale", [3e-4, 3e-3, 3e-2])
def test_sums_that_cancel_keep_the_errors_of_their_floats(each_context, scale):
    """Large halves cancel, so those errors reach from a part of a code to whole ones."""
    add = Builder(1, np.int8, opset=19)
    half = add.rng.integers(100, 128, (1, 256, 8, 9), np.int8)
    codes = np.concatenate([half, half], axis=1)
    codes[:, 0] -= add.rng.integers(0, 3, (8, 9), np.int8)
    weights = add.rng.integers(100, 128, (544, 256, 1, 1), np.int8)
    weights[:, 0] = add.rng.integers(-9, 9, (544, 1, 1))
    weights = np.concatenate([weights, -weights], axis=1)
    x = dequantized(add, codes, (F(0.0371), np.int8(-128)))
    y = add(
        "Conv", x, add("DequantizeLinear", weights, F(0.0173)), add.values(544, F) * F(9 * scale)
    )
    assert_settled(add, y, (F(scale), np.int8(3)))


def test_hopper_needs_no_product_of_its_own():
    add = Builder(3, np.uint8, opset=19)
    pair = add.pair()
    y = add.convolution(
        dequantized(add, add.values((2, 64, 20, 20)), pair), pair[0], (64, 64, 1, 1)
    )
    is_hopper = "nvidia_wgmma" in clq.current_context().device.features
    assert ("conv2d" in labels_of(assert_settled(add, y, add.pair(0.2, np.int8)))) != is_hopper


def test_unsigned_weights_a_dead_filter_and_a_bias_beyond_int32():
    add = Builder(2, np.int8, opset=19)
    scales, zero_points = F([0.004, 0, 1e-12, 0.002] * 2), add.values(8, np.uint8)
    weights = add("DequantizeLinear", add.values((8, 48, 1, 1), "B"), scales, zero_points, axis=0)
    y = add(
        "Conv", dequantized(add, add.values((2, 48, 9, 9)), add.pair()), weights, add.values(8, F)
    )
    assert_settled(add, y, add.pair(0.2, np.uint8))


@pytest.mark.parametrize("operator", ["Add", "Mul", "Sub"])
def test_every_pair_of_codes(operator):
    pairs = np.mgrid[-128:128, -128:128].astype(np.int8)
    add = Builder(0, np.int8, opset=19)
    random = [(add.pair(), add.pair(), add.pair(0.1)) for _ in range(6)]
    full_of_ties = [(F(0.5), np.int8(0)), (F(0.25), np.int8(-7)), (F(1), np.int8(3))]
    for *of_inputs, of_result in (*random, full_of_ties):
        add = Builder(0, np.int8, opset=19)
        a, b = map(functools.partial(dequantized, add), pairs, of_inputs)
        y = add.rounded(add(operator, a, b), of_result)
        model = assert_as_onnx_runtime(add.content(y), add.feeds)
        assert model.outputs[0].exact
        assert [each.operator for each in model.float_nodes] == [operator]
        assert labels_of(model) == ["nn_binary", "dequantize"]


def test_a_pool_between_equal_codings_moves_codes():
    add = Builder(0, np.int8, opset=19)
    pair = add.pair()
    x = dequantized(add, add.values((1, 3, 9, 9)), pair)
    y = add.rounded(add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), pair)
    model = assert_as_onnx_runtime(add.content(y), add.feeds)
    assert [each.operator for each in model.float_nodes] == ["MaxPool"]
    assert labels_of(model)[0] == "nn.max_pool2d"


def test_a_concatenation_rescales_codes():
    add = Builder(0, np.int8, opset=19)
    every = np.arange(-128, 128, dtype=np.int8)
    y = add.rounded(add("Concat", *(dequantized(add, every, add.pair()) for _ in "ab"), axis=0))
    model = assert_as_onnx_runtime(add.content(y), add.feeds)
    assert [each.operator for each in model.float_nodes] == ["Concat"]
    assert "quantize" not in labels_of(model)
