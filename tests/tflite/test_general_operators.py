"""The operators round and beyond a classifier's give LiteRT's bits, or keep to their bounds."""

import numpy as np
import pytest
from clquant import tflite

from tests.support import assert_same, codes, simulated, tflite_cases
from tests.support.tflite_builder import Op, Tensor, build, constant, delegated, run
from tests.support.tflite_cases import integers, like, quantized
from tests.support.tflite_checks import (
    MATCHES,
    MODELS,
    assert_like_litert,
    assert_like_litert_on_random_inputs,
)
from tests.support.tflite_general_cases import MAKERS, draw, weights_for

# The greatest error of a step that is not exact, as a share of its largest value or of 1.
BOUND = 2.0**-18
MANY_OPTIONS = {
    "BATCH_MATMUL",
    "PRELU",
    "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
    "SUM",
    "SVDF",
    "TRANSPOSE_CONV",
}


def check(random, op, match):
    content = build(op)
    computed = [each for each in op.inputs if each and each.data is None and not each.variable]
    samples = [[draw(random, each) for each in computed] for _ in range(3)]
    runs = [np.atleast_1d(run(content, *sample, match=match)[0]) for sample in samples]
    model = tflite.load(content, match=match)
    observed = model(
        *(np.concatenate([*map(np.atleast_1d, each)]) for each in zip(*samples, strict=True))
    )
    expected = np.concatenate(runs)
    if model.outputs[0].exact:
        assert_same(observed, expected)
    else:
        assert observed.dtype == expected.dtype == np.float32
        np.testing.assert_allclose(observed, expected, 0, BOUND * max(abs(expected).max(), 1))


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize(("name", "dtype"), MAKERS)
def test_random_options(random, name, dtype, match):
    for _ in range(max(MODELS // (2 if name in MANY_OPTIONS else 8), 1)):
        check(random, MAKERS[name, dtype](random, dtype), match)


@pytest.mark.parametrize("name", ["RESIZE_BILINEAR", "SUM", "TRANSPOSE_CONV", "BATCH_MATMUL"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_what_the_delegate_declines(random, name, dtype):
    for _ in range(MODELS // 2):
        op = MAKERS[name, "int8"](random, "int8" if name == "BATCH_MATMUL" else dtype)
        while len(op.outputs[0].shape) < 2:
            op = MAKERS[name, "int8"](random, dtype)
        op.outputs[0].axis = 1
        assert not delegated(build(op))
        check(random, op, "xnnpack")


@pytest.mark.parametrize("name", ["REDUCE_MAX", "REDUCE_MIN"])
def test_extremes_of_bool_which_only_the_reference_has(random, name):
    check(random, MAKERS[name, "int8"](random, "bool"), "reference")


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_the_top_values_and_their_places(random, dtype, match):
    x = quantized(random, (2, 300), dtype) if dtype == "int8" else Tensor((2, 300), dtype)
    op = Op("TOPK_V2", [x, integers(20)], [like(x, (2, 20)), Tensor((2, 20), "int32")])
    assert_like_litert_on_random_inputs(random, build(op), match)


def test_the_reference_resizes_a_negative_zero_to_a_zero():
    x, output = Tensor((1, 1, 1, 1), "float32"), Tensor((1, 2, 2, 1), "float32")
    op = Op("RESIZE_BILINEAR", [x, integers([2, 2])], [output], "ResizeBilinearOptions")
    assert_like_litert(build(op), "reference", [[np.full(x.shape, -0.0, np.float32)]])


def test_codes_on_a_gpu(random):
    with simulated("gpu"):
        for name in ("PRELU", "SQUARED_DIFFERENCE"):
            check(random, MAKERS[name, "int8"](random, "int8"), "reference")


@pytest.mark.parametrize("match", MATCHES)
def test_products_of_scales_are_in_float64(match):
    """6 * (0.5 / 0.4) is a tie in float32, and just below one in float64."""
    x, output = Tensor((1, 1), "int8", 0.5), Tensor((1, 1), "int8", 0.4)
    one, state = constant(np.int8([[1]]), 1.0), Tensor((1, 1), "int16", 0.4, variable=True)
    remembering = [x, one, constant(np.int16([[1]]), 1.0), None, state]
    for op in (
        Op("PRELU", [x, constant(np.int8([-1]), 1.0)], [output]),
        Op("BATCH_MATMUL", [x, one], [output], "BatchMatMulOptions"),
        Op("SUM", [x, integers([1])], [output], "ReducerOptions", keepDims=True),
        Op("SVDF", remembering, [output], "SVDFOptions", rank=1, fusedActivationFunction=1),
    ):
        assert_like_litert(build(op), match, [[np.int8([[6]])], [np.int8([[-6]])]])


def test_a_product_of_matrices_as_plain_sums(random):
    a, b = quantized(random, (2, 5, 7), "int8"), quantized(random, (7, 3), "int8")
    op = Op("BATCH_MATMUL", [a, b], [Tensor((2, 5, 3), "int32")], "BatchMatMulOptions")
    for match in MATCHES:
        check(random, op, match)


def test_a_stack_that_literts_own_kernel_mixes_up(random):
    x, weights = Tensor((2, 3, 4, 5), "float32"), weights_for(random, (5, 6), "int8")
    op = Op("BATCH_MATMUL", [x, weights], [Tensor((2, 3, 4, 6), "float32")], "BatchMatMulOptions")
    check(random, op, "xnnpack")
    with pytest.raises(ValueError, match="mixes up the matrices"):
        tflite.load(build(op))


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize(
    "name", ["ADD", "SUB", "MUL", "MEAN", "RELU", "LEAKY_RELU", "TANH", "QUANTIZE"]
)
def test_tiny_scales(random, name, match):
    for is_the_outputs_too in (False, name != "TANH"):
        op = tflite_cases.MAKERS[name][0](random, "int8")
        op.options.pop("fusedActivationFunction", None)
        op.inputs[0] = quantized(random, op.inputs[0].shape, "int8")
        tiny = op.inputs[: 1 + (is_the_outputs_too and name in ("ADD", "SUB"))]
        for each in tiny + op.outputs * is_the_outputs_too:
            each.scale = np.float32(random.uniform(2e-35, 4e-35))
        check(random, op, match)


@pytest.mark.parametrize("name", ["ADD", "MUL", "RELU", "PRELU", "SUM", "FULLY_CONNECTED"])
def test_an_output_whose_scale_is_tiny_saturates(name):
    """LiteRT overflows here, and so this is checked against the real numbers."""
    x, one = Tensor((3, 1), "int8", 0.5), constant(np.int8([[name != "ADD"]]), 0.5)
    others = {"RELU": [], "SUM": [integers([1])], "FULLY_CONNECTED": [one, None]}.get(name, [one])
    op = Op(name, [x, *others], [Tensor((3,) if name == "SUM" else x.shape, "int8", 3e-35, 5)])
    model = tflite.load(build(op), match="xnnpack" if name == "MUL" else "reference")
    assert not model.outputs[0].exact
    observed = model(np.int8([[-1], [0], [1]]))
    assert observed.ravel().tolist() == [5 if name == "RELU" else -128, 5, 127]


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize(
    "name",
    ["ADD", "BATCH_MATMUL", "CONV_2D", "MEAN", "MUL", "PRELU", "RELU6", "SUB", "SUM", "SVDF"],
)
def test_an_output_is_exact_only_while_it_cannot_overflow(name, match):
    maker = MAKERS[name, "int8"] if (name, "int8") in MAKERS else tflite_cases.MAKERS[name][0]
    random = np.random.default_rng(0)
    op = maker(random, "int8")
    if name == "MUL":  # whose scale gets so small that LiteRT refuses a bound
        op.options["fusedActivationFunction"] = 0
    if name == "CONV_2D":  # the delegate must decline it, or it fails at such scales
        op.outputs[0].axis = 1
    [output], last = op.outputs, None
    while tflite.load(build(op), match=match).outputs[0].exact and output.scale > 1e-12:
        last, output.scale = output.scale, np.float32(output.scale / 2)
    assert (output.scale > 1e-12) == ((name, match) != ("MUL", "reference"))
    output.scale = last
    check(random, op, match)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_product_overflows_as_in_the_reference(random, dtype):
    for exponent in (-24, -38, -39, -40, -41, -70, -116):
        op = tflite_cases.MAKERS["MUL"][0](random, dtype)
        op.options["fusedActivationFunction"] %= 2
        op.outputs[0].scale = np.float32(random.uniform(1, 2) * 2.0**exponent)
        check(random, op, "reference")


def decoder(random):
    """Doubles an image three times: by sizes in integers, by sizes in floats, and by filters."""
    x = quantized(random, (1, 1, 1, 4), "int8")
    images = [x, like(x, x.shape), like(x, x.shape), quantized(random, (1, 1, 1, 3), "int8", 0.2)]
    classes = Tensor((1, 1, 1), "int32")
    for each in (*images, classes):
        each.dynamic = (1, 2)
    shapes, sizes = ([Tensor((size,), "int32") for _ in range(5)] for size in (4, 2))
    floats, shape = [Tensor((2,), "float32") for _ in range(2)], {"outType": 2}
    weights = weights_for(random, (3, 3, 3, 4), "int8", 0)
    return build(
        Op("SHAPE", [x], [shapes[0]], "ShapeOptions", **shape),
        Op("GATHER", [shapes[0], integers([1, 2])], [sizes[0]], "GatherOptions"),
        Op("MUL", [sizes[0], integers(2)], [sizes[1]], "MulOptions"),
        Op("RESIZE_NEAREST_NEIGHBOR", [x, sizes[1]], [images[1]], "ResizeNearestNeighborOptions"),
        Op("CAST", [sizes[1]], [floats[0]]),
        Op("DIV", [floats[0], constant(np.array(0.5, np.float32))], [floats[1]], "DivOptions"),
        Op("CAST", [floats[1]], [sizes[2]]),
        Op("RESIZE_BILINEAR", [images[1], sizes[2]], [images[2]], "ResizeBilinearOptions"),
        Op("ADD", [sizes[2], sizes[2]], [sizes[3]], "AddOptions"),
        Op(
            "CONCATENATION",
            [integers([1]), sizes[3], integers([3])],
            [shapes[1]],
            "ConcatenationOptions",
        ),
        Op(
            "TRANSPOSE_CONV",
            [shapes[1], weights, images[2]],
            [images[3]],
            "TransposeConvOptions",
            strideH=2,
            strideW=2,
        ),
        Op("ARG_MAX", [images[3], integers(-1)], [classes], "ArgMaxOptions", outputType=2),
    )


@pytest.mark.parametrize("match", MATCHES)
def test_open_heights_and_widths(random, match):
    content = decoder(random)
    model = tflite.load(content, match=match)
    for size in [(3, 5), (6, 2)]:
        x = codes(random, (1, *size, 4), np.int8)
        assert_same(model(x), run(content, x, match=match)[0])


def test_a_signatures_names(random):
    a, b = Tensor((3,), "int32"), Tensor((3,), "int32")
    model = tflite.load(
        build(Op("SUB", [a, b], [Tensor((3,), "int32")]), names=["from", "less", "left"])
    )
    values = {"less": np.int32([1, 2, 3]), "from": np.int32([9, 9, 9])}
    assert (
        model(values).tolist() == model(values["from"], less=values["less"]).tolist() == [8, 7, 6]
    )
    assert model.trace(values)["left"].tolist() == [8, 7, 6]


def test_what_follows_an_inexact_step_is_not_exact():
    x, y, z, w = (Tensor((3,), "float32") for _ in range(4))
    model = tflite.load(build(Op("ABS", [x], [y]), Op("EXP", [y], [z]), Op("NEG", [z], [w])))
    assert [each.exact for each in model.tensors] == [True, True, False, False]


def test_faults_in_a_models_values():
    x, places, y = (Tensor((3,), "int32") for _ in range(3))
    for name, message in ("GATHER", "beyond the ends"), ("FLOOR_DIV", "by 0"):
        model = tflite.load(build(Op(name, [x, places], [y])))
        with pytest.raises(ValueError, match=message):
            model(np.int32([4, 5, 6]), np.int32([0, 1, 3]))
        assert model(np.int32([4, 5, 6]), np.int32([1, 1, 1])).shape == (3,)
        with pytest.raises(ValueError, match=f"cannot be run:\n.*{message}"):
            tflite.load(build(Op(name, [x, integers([0, 1, 3])], [y])))
