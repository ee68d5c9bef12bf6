"""Shapes are worked out from the inputs', since a file stores 1 for each size that is open."""

import clquant as clq
import numpy as np
import pytest
from clquant import tflite

from tests.support import assert_same, codes
from tests.support.lstm_models import as_operator, random_arguments
from tests.support.tflite_builder import Op, Tensor, build, constant, run
from tests.support.tflite_cases import MAKERS, integers, like, quantized
from tests.support.tflite_checks import (
    MATCHES,
    assert_like_litert,
    assert_like_litert_on_random_inputs,
)


def opened(tensor, *axes):
    tensor.dynamic = axes or tuple(range(len(tensor.shape)))
    tensor.shape = tuple(1 if at in tensor.dynamic else n for at, n in enumerate(tensor.shape))
    return tensor


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("is_marked", [False, True])
def test_a_reshape_that_moves_values_into_the_first_axis(random, match, is_marked):
    x = quantized(random, (1, 4, 10), "int8")
    rows, logits = like(x, (1, 10)), quantized(random, (1, 3), "int8")
    for tensor in (x, rows, logits) * is_marked:
        opened(tensor, 0)
    weights = constant(codes(random, (3, 10), np.int8), 0.003)
    content = build(
        Op("RESHAPE", [x, integers([-1, 10])], [rows]),
        Op("FULLY_CONNECTED", [rows, weights, None], [logits], "FullyConnectedOptions"),
    )
    assert_like_litert_on_random_inputs(random, content, match)
    assert tflite.load(content, match=match).outputs[0].shape == (4, 3)


@pytest.mark.parametrize("name", MAKERS)
def test_every_operator_with_open_sizes(random, name):
    for match in MATCHES:
        op = MAKERS[name][0](random, "int8")
        shapes = [each.shape for each in op.outputs]
        for tensor in op.outputs:
            opened(tensor)
        assert_like_litert_on_random_inputs(random, build(op), match)
        assert [each.shape for each in tflite.load(build(op)).outputs] == shapes


@pytest.mark.parametrize("match", MATCHES)
def test_sizes_that_the_model_computes(random, match):
    x = quantized(random, (2, 3, 4), "int8")
    shape, second, sizes = (Tensor(size, np.int32) for size in [(3,), (), (2,)])
    cut = [integers([1]), integers([2]), integers([1])]
    flat = opened(like(x, (8, 3)))
    content = build(
        Op("SHAPE", [x], [shape], "ShapeOptions", outType=2),
        Op("STRIDED_SLICE", [shape, *cut], [second], "StridedSliceOptions", shrinkAxisMask=1),
        Op("PACK", [integers(-1), second], [sizes], "PackOptions", valuesCount=2),
        Op("RESHAPE", [x, sizes], [flat]),
        Op("SLICE", [flat, integers([5, 0]), sizes], [opened(like(x, (3, 3)))]),
    )
    assert_like_litert_on_random_inputs(random, content, match)


@pytest.mark.parametrize(
    ("name", "operands", "table", "options"),
    [
        ("RESHAPE", [], "ReshapeOptions", {"newShape": [2, -1]}),
        ("SQUEEZE", [], "SqueezeOptions", {"squeezeDims": [-1]}),
        ("EXPAND_DIMS", [integers([-1])], None, {}),
    ],
)
def test_other_ways_to_give_a_shape(random, name, operands, table, options):
    x = quantized(random, (6, 1, 3, 1), "int8")
    content = build(Op(name, [x, *operands], [like(x, ())], table, **options))
    assert_like_litert_on_random_inputs(random, content, "reference")


def test_a_shape_that_is_an_input(random):
    x, sizes = quantized(random, (2, 6), "int8"), Tensor((2,), np.int32)
    inputs = [codes(random, x.shape, np.int8), np.int32([3, 4])]
    assert_like_litert(build(Op("RESHAPE", [x, sizes], [like(x, (3, 4))])), "reference", [inputs])
    with pytest.raises(ValueError, match="depends on the values of the model's inputs"):
        tflite.load(build(Op("RESHAPE", [x, sizes], [opened(like(x, (3, 4)))])))


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("padding", [0, 1])
def test_an_input_of_any_height_and_width(random, match, padding):
    x = opened(quantized(random, (1, 1, 1, 3), "int8"), 0, 1, 2)
    features = opened(quantized(random, (1, 1, 1, 4), "int8", 0.2), 0, 1, 2)
    weights = constant(codes(random, (4, 3, 3, 3), np.int8), 0.005)
    bias = constant(np.zeros(4, np.int32), 0.005 * x.scale)
    options = {"strideH": 2, "strideW": 1, "padding": padding}
    content = build(
        Op("CONV_2D", [x, weights, bias], [features], "Conv2DOptions", **options),
        Op("RESHAPE", [features, integers([1, -1, 4])], [opened(like(features, (1, 1, 4)), 1)]),
    )
    model = tflite.load(content, match=match)
    for size in [(5, 7), (8, 3), (5, 7)]:
        images = codes(random, (2, *size, 3), np.int8)
        expected = np.concatenate([run(content, image[None], match=match)[0] for image in images])
        assert_same(model(clq.to_device(images)), expected)
        assert model.compare(images, model.trace(images)).equal
    with pytest.raises(ValueError, match=r"shape \(1, -1, -1, 3\), not \(1, 5, 5, 2\)"):
        model(np.zeros((1, 5, 5, 2), np.int8))


def strided(x, begin, end, strides, shape=(), **options):
    operands = [x, *map(integers, (begin, end, strides))]
    return build(Op("STRIDED_SLICE", operands, [like(x, shape)], "StridedSliceOptions", **options))


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize(
    ("begin", "end", "strides", "options"),
    [
        ([-2, 0, -4], [2, 3, 3], [1, 1, 1], {"offset": True, "shape": (2, 3, 3)}),
        ([-1, 1, 0], [-3, 2, 5], [-2, 1, 2], {"offset": True}),
        ([3, -9, 0], [2, 2, 5], [1, 1, 1], {"offset": True, "beginMask": 1}),
        ([-9], [0], [1], {"shrinkAxisMask": 1}),
        ([2, 1], [0, 0], [2, 1], {"shrinkAxisMask": 3, "beginMask": 1}),
        ([0, 0, -2], [0, 0, 0], [1, 1, 1], {"ellipsisMask": 1, "newAxisMask": 2, "endMask": 4}),
        ([1, 0, 4], [3, 0, 0], [1, 1, 1], {"ellipsisMask": 2, "shrinkAxisMask": 4}),
        ([1, -2, 0], [0, 0, 5], [1, 1, 1], {}),
        ([9, -9], [-9, 9], [-1, 2], {}),
    ],
    ids=str,
)
def test_strided_slices(random, begin, end, strides, options, match):
    content = strided(quantized(random, (4, 3, 5), "int8"), begin, end, strides, **options)
    assert_like_litert_on_random_inputs(random, content, match)


def test_a_shrunk_axis_that_runs_backwards_starts_at_its_end(random):
    """That is where LiteRT starts too, but it then copies nothing, so it is no witness here."""
    x, value = quantized(random, (4, 3), "int8"), codes(random, (4, 3), np.int8)
    content = strided(x, [0], [0], [-1], (3,), shrinkAxisMask=1, beginMask=1)
    assert_same(tflite.load(content)(value), value[-1])


def test_an_offset_past_the_end(random):
    content = strided(quantized(random, (4, 3), "int8"), [2, 0], [3, 3], [1, 1], offset=True)
    assert_like_litert_on_random_inputs(random, content, "xnnpack")
    with pytest.raises(ValueError, match="no result for its offset 3 from 2"):
        tflite.load(content)


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("name", ["MEAN", "RESHAPE", "CONCATENATION"])
def test_an_empty_constant(random, name, match):
    x = quantized(random, (1, 1) if name == "RESHAPE" else (4, 3), "int8")
    nothing = constant(np.zeros((0, 3), np.int8), x.scale, x.zero_point)
    op = {
        "MEAN": Op(name, [x, integers([])], [quantized(random, (4, 3), "int8")], "ReducerOptions"),
        "RESHAPE": Op(name, [x, integers([])], [like(x, ())]),
        "CONCATENATION": Op(name, [x, nothing], [like(x, (4, 3))], "ConcatenationOptions"),
    }[name]
    assert_like_litert_on_random_inputs(random, build(op), match)


@pytest.mark.parametrize(("place", "name"), [(18, "output"), (19, "cell")])
@pytest.mark.parametrize("has_open_length", [False, True])
def test_an_lstm_with_a_wrong_state_shape(random, place, name, has_open_length):
    op = as_operator(random_arguments(random, (), 7, 12, 12), 2, 6)
    op.inputs[place].shape = (3, 12)
    for tensor in (op.inputs[0], op.outputs[0]) * has_open_length:
        opened(tensor, 1)
    with pytest.raises(ValueError, match=rf"{name} state has shape \(3, 12\), and needs \(2, 12\)"):
        tflite.load(build(op))


def test_other_shapes_that_cannot_be(random):
    x = quantized(random, (3, 4), "int8")
    output, weights = like(x, ()), constant(np.ones((5, 6), np.int8), 0.01)
    dense = Op("FULLY_CONNECTED", [x, weights], [output], "FullyConnectedOptions", keepNumDims=True)
    for content, message in [
        (build(dense), "not made of rows of 6"),
        (build(Op("RESHAPE", [x, integers([-1, 5])], [output])), r"makes shape \(-1, 5\)"),
        (build(Op("SQUEEZE", [x], [output], "SqueezeOptions", squeezeDims=[0])), "makes shape"),
        (build(Op("SLICE", [x, integers([2, 0]), integers([2, 4])], [output])), "takes sizes"),
        (strided(x, [3], [0], [1], shrinkAxisMask=1), "index 3 of an axis of 3"),
        (strided(x, [0] * 3, [1] * 3, [1] * 3, ellipsisMask=1), "stands for no axis"),
        (strided(x, [0], [1], [0]), "stride of 0"),
        (strided(x, [0] * 3, [1] * 3, [1] * 3), "cuts 3 axes of 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            tflite.load(content)
