"""One-operator models give the same bits as in LiteRT."""

import os

import numpy as np
import pytest
from clquant import tflite
from clquant._runtime._call import Call
from clquant.tflite._program import OPERATORS

from tests.support import assert_same, codes, simulated
from tests.support.lstm_models import OPTIONS, as_operator, random_arguments
from tests.support.tflite_builder import Op, Tensor, build, constant, interpreter, run
from tests.support.tflite_cases import MAKERS, integers, like, quantized

pytest.importorskip("tflite")

MATCHES = ["reference", "xnnpack"]
MODELS = int(os.environ.get("CLQUANT_TEST_MODELS", 8))


def random_input(random, tensor):
    if tensor.dtype.kind != "f":
        return codes(random, tensor.shape, tensor.dtype)
    floats = 3 * random.standard_normal(tensor.shape) + random.standard_normal()
    # On a coarse grid, values fall on ties.
    return np.float32(np.rint(floats * 32) / 32 if random.random() < 0.5 else floats)


def assert_like_litert(content, match, samples):
    """`samples` lists the inputs of each run of LiteRT. The model gets them as one batch."""
    runs = [run(content, *sample, match=match) for sample in samples]
    expected = tuple(
        np.concatenate([*map(np.atleast_1d, each)]) for each in zip(*runs, strict=True)
    )
    observed = tflite.load(content, match=match)(*map(np.concatenate, zip(*samples, strict=True)))
    assert_same(observed, expected if len(expected) > 1 else expected[0])


def assert_like_litert_on_random_inputs(random, content, match):
    inputs = tflite.load(content, match=match).inputs
    samples = [[random_input(random, tensor) for tensor in inputs] for _ in range(3)]
    assert_like_litert(content, match, samples)


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name, (_, dtypes) in MAKERS.items() for dtype in dtypes]
)
def test_random_options(random, name, dtype, match):
    for _ in range(MODELS):
        assert_like_litert_on_random_inputs(random, build(MAKERS[name][0](random, dtype)), match)


def test_every_operator_is_tried():
    assert OPERATORS.keys() - MAKERS.keys() == {"SHAPE", "UNIDIRECTIONAL_SEQUENCE_LSTM"}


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


@pytest.mark.parametrize("match", MATCHES)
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
        middle = np.iinfo(dtype).min + 128
        content = build(
            Op(name, operands, [Tensor(result, dtype, output, middle)], table, **options)
        )
        assert_like_litert(content, match, [[np.arange(16, dtype=dtype).reshape(image)]])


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


def test_the_kernels_agree_on_a_gpu(random):
    x = np.float32(random.standard_normal((40, 1003)))
    acc = random.integers(-(10**6), 10**6, (40, 3, 21), np.int32)
    scales = random.uniform(1e-5, 1e-4, 21)
    limits = {"dtype": "int8", "zero_point": -3, "low": -100, "high": 120}
    floats = {"acc": acc, "weight_sums": acc[0] // 100, "low": -1.0, "high": 0.5}
    floats.update(weight_scale=np.float32(scales), bias=x[0, :21])

    def calls():
        yield Call("requantize_float64", {"acc": acc, "scale_bits": scales.view("u8"), **limits})
        yield Call("quantize_by_factor", {"x": x, "factor": 50.0, **limits})
        schemes = {"symmetric": "scales_first", "asymmetric": "weight_first", "xnnpack": "fused"}
        for scheme, order in schemes.items():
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
@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "CONV_2D", "ADD", "MUL", "MAX_POOL_2D"])
def test_an_activations_bound_on_a_tie(random, name, match):
    for zero_point in (-3, 0, 4, 7):
        op = MAKERS[name][0](random, "int8")
        op.options["fusedActivationFunction"] = 2
        for tensor in (op.inputs[0], *op.outputs) if "POOL" in name else op.outputs:
            tensor.scale, tensor.zero_point = 0.4, zero_point
        assert_like_litert_on_random_inputs(random, build(op), match)


@pytest.mark.parametrize(
    ("dtype", "change", "message"),
    [
        ("int8", lambda op: op.options.update(depthMultiplier=0), "depth multiplier"),
        ("uint8", lambda op: setattr(op.inputs[1], "axis", 3), "quantized dimension"),
    ],
)
def test_what_only_the_reference_match_runs(random, dtype, change, message):
    op = MAKERS["DEPTHWISE_CONV_2D"][0](random, dtype)
    change(op)
    assert_like_litert_on_random_inputs(random, build(op), "reference")
    with pytest.raises(ValueError, match=message):
        tflite.load(build(op), match="xnnpack")
