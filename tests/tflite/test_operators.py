"""One-operator models give the same bits as in LiteRT."""

import numpy as np
import pytest
from clquant import tflite
from clquant._runtime._call import Call
from clquant.tflite._load import OPERATORS

from tests.support import assert_same, codes, simulated, tflite_general_cases
from tests.support.lstm_models import OPTIONS, as_operator, random_arguments
from tests.support.tflite_builder import Op, Tensor, build, constant, interpreter
from tests.support.tflite_cases import MAKERS, integers, like, quantized
from tests.support.tflite_checks import (
    MATCHES,
    MODELS,
    assert_like_litert,
    assert_like_litert_on_random_inputs,
)


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name, (_, dtypes) in MAKERS.items() for dtype in dtypes]
)
def test_random_options(random, name, dtype, match):
    for _ in range(MODELS):
        assert_like_litert_on_random_inputs(random, build(MAKERS[name][0](random, dtype)), match)


def test_every_operator_is_tried():
    tried = {*MAKERS, *(name for name, _ in tflite_general_cases.MAKERS)}
    assert OPERATORS.keys() - tried == {
        "CUSTOM 'TFLite_Detection_PostProcess'",
        "READ_VARIABLE",
        "SHAPE",
        "TOPK_V2",
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
    }


@pytest.mark.parametrize("options", [(), OPTIONS, ("cifg", "peephole"), ("projection",)], ids=str)
@pytest.mark.parametrize("time_major", [False, True])
def test_lstm(random, options, time_major):
    op = as_operator(random_arguments(random, options, 7, 12, 5), 2, 6)
    if time_major:
        op.options["timeMajor"] = True
        for tensor in (op.inputs[0], op.outputs[0]):
            tensor.shape = (6, 2, tensor.shape[2])
    if time_major and options == OPTIONS:
        with pytest.raises(ValueError, match="mixes up the cells"):
            tflite.load(build(op))
        return
    for match in MATCHES:
        assert_like_litert_on_random_inputs(random, build(op), match)


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize(("source", "target"), [("int8", "uint8"), ("uint8", "int8")])
def test_a_change_of_sign_and_scale(random, source, target, match):
    for size in (15, 16, 47):
        x, output = Tensor((size,), source, 1 / 32, 100), Tensor((size,), target, 1 / 8, 90)
        assert_like_litert_on_random_inputs(random, build(Op("QUANTIZE", [x], [output])), match)


@pytest.mark.parametrize("first", ["ADD", "CONV_2D", "FULLY_CONNECTED", "PAD", "QUANTIZE"])
@pytest.mark.parametrize("second", ["DEQUANTIZE", "LOGISTIC", "QUANTIZE", "RELU6"])
def test_pairs_that_the_delegate_might_fuse(random, first, second):
    for _ in range(MODELS // 2):
        one, other = (MAKERS[name][0](random, "int8") for name in (first, second))
        other.inputs[0] = one.outputs[0]
        other.outputs[0].shape = one.outputs[0].shape
        assert_like_litert_on_random_inputs(random, build(one, other), "xnnpack")


def test_a_shape_that_the_model_computes(random):
    x = quantized(random, (2, 3, 4), "int8")
    shape, first, new_shape = (Tensor(size, np.int32) for size in [(3,), (), (2,)])
    cut = [integers([0]), integers([1]), integers([1])]
    content = build(
        Op("SHAPE", [x], [shape], "ShapeOptions", outType=2),
        Op("STRIDED_SLICE", [shape, *cut], [first], "StridedSliceOptions", shrinkAxisMask=1),
        Op("PACK", [first, integers(12)], [new_shape], "PackOptions", valuesCount=2),
        Op("RESHAPE", [x, new_shape], [like(x, (2, 12))]),
    )
    assert_like_litert_on_random_inputs(random, content, "reference")
    model, value = tflite.load(content), codes(random, x.shape, np.int8)
    peer = interpreter(content, experimental_preserve_all_tensors=True)
    peer.set_tensor(model.inputs[0].index, value)
    peer.invoke()
    trace = model.trace(value)
    assert sorted(trace) == list(range(len(model.tensors)))
    for index, observed in trace.items():
        assert_same(np.atleast_1d(observed), np.atleast_1d(peer.get_tensor(index)))


def dense(x, weights, bias, output, **options):
    op = Op("FULLY_CONNECTED", [x, weights, bias], [output], "FullyConnectedOptions", **options)
    return build(op)


@pytest.mark.parametrize("match", MATCHES)
def test_int8_weights_with_a_zero_point(random, match):
    weights = constant(codes(random, (24, 16), np.int8), 0.002, 5)
    x, output = quantized(random, (50, 16), "int8"), quantized(random, (50, 24), "int8")
    assert_like_litert_on_random_inputs(random, dense(x, weights, None, output), match)


@pytest.mark.parametrize("match", [*MATCHES, "declined"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_large_sums_on_either_side_of_a_tie(random, name, dtype, match):
    """Only here does the last bit of a scale show, or a 31-bit multiplier fall short of float64."""
    image, result = (1, 4, 4, 1), (1, 4, 4, 120)
    shape, table, options = {
        "CONV_2D": ((120, 1, 1, 1), "Conv2DOptions", {"strideH": 1, "strideW": 1}),
        "DEPTHWISE_CONV_2D": (
            (1, 1, 1, 120),
            "DepthwiseConv2DOptions",
            {"depthMultiplier": 120, "strideH": 1, "strideW": 1},
        ),
        "FULLY_CONNECTED": ((120, 1), "FullyConnectedOptions", {"keepNumDims": True}),
    }[name]
    for _ in range(MODELS):
        x, weight, output = np.float32(random.uniform(0.5, 1, 3) * [1e-3, 2e-4, 1])
        ties = (np.arange(120) + 0.5) / (float(x) * float(weight) / float(output))
        bias = constant(np.int32(ties * (random.choice([-1, 1], 120)) - 8), x * weight)
        operands = [Tensor(image, dtype, x), constant(np.ones(shape, dtype), weight), bias]
        if match == "declined":
            bias.scale = None
        if dtype == "int8" and random.random() < 0.5:
            operands[1].scale, operands[1].axis = [weight] * 120, shape.index(120)
            bias.scale = bias.scale and [bias.scale] * 120
        middle = np.iinfo(dtype).min + 128
        content = build(
            Op(name, operands, [Tensor(result, dtype, output, middle)], table, **options)
        )
        ramp = np.arange(16, dtype=dtype).reshape(image)
        assert_like_litert(content, match.replace("declined", "xnnpack"), [[ramp]])


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("asymmetric", [False, True])
def test_dynamic_range_at_its_edges(random, match, asymmetric):
    x = np.float32(random.uniform(-1, 1, (600, 21)))
    x[:200, :2] = -1, 1  # the zero point is a tie, which float64's own rounding decides
    x[200:400] = np.abs(x[200:400]) * random.choice([-1, 1], (200, 1))
    x *= np.float32(10 ** random.uniform(-6, 6, (600, 1)))
    x[-1] = 0
    x[-3:-1] = np.resize([1, -1], 21) * np.nextafter(np.float32(0.5), np.float32(0))
    x[-3:-1, :2] = (0, 127), (-128, 127)
    weights = constant(np.maximum(codes(random, (9, 21), np.int8), -127), 0.01)
    floats = Tensor(x.shape, np.float32), Tensor((600, 9), np.float32)
    content = dense(floats[0], weights, None, floats[1], asymmetricQuantizeInputs=asymmetric)
    assert_like_litert(content, match, [[x]])


@pytest.mark.parametrize("weight_scale", [1000.0, 1e-5])
def test_the_delegate_flushes_subnormals(random, weight_scale):
    """In a row, in its scale, in the bias and in the result."""
    x = np.float32(random.uniform(-1, 1, (600, 21)) * 10 ** random.uniform(-40, -33, (600, 1)))
    weights = constant(np.maximum(codes(random, (9, 21), np.int8), -127), weight_scale)
    bias = constant(np.float32([0, 0, 0, 1e-39, 1e-45, 1e-38, 2e-38, -2e-38, 1e-36]))
    content = dense(Tensor(x.shape, np.float32), weights, bias, Tensor((600, 9), np.float32))
    assert_like_litert(content, "xnnpack", [[x]])


@pytest.mark.parametrize("asymmetric", [False, True])
def test_the_reference_keeps_subnormals(random, asymmetric):
    """Down to the stated limit, below which LiteRT converts an infinity to an integer."""
    x = np.float32(random.uniform(-1, 1, (200, 21)))
    x[:, 0] = 1
    x *= np.float32(10 ** random.uniform(-36, -33, (200, 1)))
    weights = constant(np.maximum(codes(random, (9, 21), np.int8), -127), 0.01)
    floats = Tensor(x.shape, np.float32), Tensor((200, 9), np.float32)
    content = dense(floats[0], weights, None, floats[1], asymmetricQuantizeInputs=asymmetric)
    assert_like_litert(content, "reference", [[x]])


@pytest.mark.parametrize("match", MATCHES)
def test_hard_swish_with_a_coarse_output(match):
    def content(ratio):
        x, output = Tensor((256,), "int8", 0.5, -100), Tensor((256,), "int8", 0.5 * ratio)
        return build(Op("HARD_SWISH", [x], [output]))

    assert_like_litert(content(512), match, [[np.arange(-128, 128, dtype=np.int8)]])
    with pytest.raises(ValueError, match="LiteRT overflows"):
        tflite.load(content(513), match=match)


def test_the_kernels_agree_on_a_gpu(random):
    x = np.float32(random.standard_normal((40, 1003)))
    acc = random.integers(-(10**6), 10**6, (40, 3, 21), np.int32)
    scales = random.uniform(1e-5, 1e-4, 21)
    limits = {"dtype": "int8", "zero_point": -3, "low": -100, "high": 120}
    floats = {"acc": acc, "weight_sums": acc[0] // 100, "low": -1.0, "high": 0.5}
    floats.update(weight_scale=np.float32(scales), bias=x[0, :21])

    def calls():
        yield Call("quantize_by_factor", {"x": x, "factor": 50.0, **limits})
        schemes = {"symmetric": "scales_first", "asymmetric": "weight_first", "xnnpack": "fused"}
        for scheme, order in [*schemes.items(), ("asymmetric", "weight_first_in_fours")]:
            yield (quantizing := Call("dynamic_codes", {"x": x, "scheme": scheme}))
            _, parameters = quantizing.run()
            yield Call("dynamic_floats", {"row_parameters": parameters, "order": order, **floats})

    for call in calls():
        with simulated("gpu"):
            observed = call.run()
        assert_same(observed, call.run())


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantize_near_ties(random, match, dtype):
    output = Tensor((3, 600), dtype, np.float32(0.037), 3)
    ties = np.float32(np.arange(-300, 300) + 0.5) * output.scale
    x = np.stack([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    content = build(Op("QUANTIZE", [Tensor(x.shape, np.float32)], [output]))
    assert_like_litert(content, match, [[x]])


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("coding", [("int8", -128), ("int8", 0), ("uint8", 130), ("int16", 0)])
@pytest.mark.parametrize("length", [7, 64])
def test_quantize_of_values_beyond_int32(match, coding, length):
    output = Tensor((1, length), coding[0], np.float32(0.037), coding[1])
    near = (np.float32(2**31 * output.scale).view(np.int32) + np.int32(range(-4, 4))).view("f")
    values = np.float32([np.nan, np.inf, 1e30, 1e6, *near])
    content = build(Op("QUANTIZE", [Tensor(output.shape, np.float32)], [output]))
    assert_like_litert(content, match, [[np.full(output.shape, x)] for x in (*values, *-values)])


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "CONV_2D", "ADD", "MUL", "MAX_POOL_2D"])
def test_an_activations_bound_on_a_tie(random, name, match):
    for zero_point in (-3, 0, 4, 7):
        op = MAKERS[name][0](random, "int8")
        op.options["fusedActivationFunction"] = 2
        for tensor in (op.inputs[0], *op.outputs) if "POOL" in name else op.outputs:
            tensor.scale, tensor.zero_point = 0.4, zero_point
        assert_like_litert_on_random_inputs(random, build(op), match)
