"""The 16 x 8 scheme and int4 weights: one-operator models give the same bits as in LiteRT."""

import numpy as np
import pytest
from clquant import nn, tflite

from tests.support import codes
from tests.support.tflite_builder import Op, Tensor, build
from tests.support.tflite_cases import MAKERS, pick, quantized, scale_near, sizes
from tests.support.tflite_checks import (
    MATCHES,
    MODELS,
    assert_like_litert,
    assert_like_litert_on_random_inputs,
)

PRODUCTS = ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"]
ONLY_8_BITS = ["ELU", "HARD_SWISH", "RELU_0_TO_1", "RELU_N1_TO_1"]
OTHERS = sorted(MAKERS.keys() - {*PRODUCTS, *ONLY_8_BITS, "QUANTIZE"})
INT32, INT64 = 2, 4  # the schema's types
EVERY_CODE = np.arange(-(2**15), 2**15).astype(np.int16)


def widened(op, weights=0):
    """An int8 operator with 256 times as many steps, and no zero points."""
    for tensor in {*op.inputs[: weights or None], *op.outputs}:
        if tensor is not None and np.dtype(tensor.dtype) == np.int8:
            tensor.dtype, tensor.scale, tensor.zero_point = np.int16, tensor.scale / 256, 0
            if tensor.data is not None:
                tensor.data = tensor.data.astype(np.int16) * 255
    if op.name in ("LOGISTIC", "SOFTMAX", "TANH"):
        op.outputs[0].scale = 2**-15
    if op.name in ("ADD", "SUB"):
        op.options["potScaleInt16"] = False
    return op


def wide_product(random, name, bias_type):
    op = widened(MAKERS[name][0](random, "int8"), weights=1)
    if (bias := op.inputs[2]) is not None:
        bias.dtype, bias.scale = bias_type, bias.scale / 256
        bias.data = bias.data.astype(bias_type) * 255
    if name != "DEPTHWISE_CONV_2D":
        declared = INT32 if bias_type == "int32" else INT64
        op.options["quantizedBiasType"] = pick(random, declared, 0)
    return op


def with_int4_weights(op):
    weights, bias = op.inputs[1:]
    weights.data, weights.scale, weights.is_int4 = weights.data >> 4, weights.scale * 16, True
    if bias is not None and bias.scale is not None:
        bias.data, bias.scale = bias.data >> 4, bias.scale * 16
    return op


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("name", OTHERS)
def test_random_options(random, name, match):
    for _ in range(MODELS):
        content = build(widened(MAKERS[name][0](random, "int8")))
        assert_like_litert_on_random_inputs(random, content, match)


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize(
    ("name", "bias_type"),
    [*((name, "int64") for name in PRODUCTS), ("CONV_2D", "int32"), ("FULLY_CONNECTED", "int32")],
)
def test_products(random, name, bias_type, match):
    for _ in range(MODELS):
        content = build(wide_product(random, name, bias_type))
        assert_like_litert_on_random_inputs(random, content, match)


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("name", PRODUCTS)
def test_sums_beyond_int32(random, name, match):
    for _ in range(MODELS // 2):
        op = wide_product(random, name, "int64")
        if (bias := op.inputs[2]) is not None:
            bias.data = bias.data * 20000
            op.outputs[0].scale *= 1024
        assert_like_litert_on_random_inputs(random, build(op), match)


@pytest.mark.parametrize("match", MATCHES)
def test_int16_weights_and_weights_with_a_zero_point(random, match):
    for _ in range(MODELS):
        op = wide_product(random, "FULLY_CONNECTED", pick(random, "int32", "int64"))
        weights = op.inputs[1]
        if np.size(weights.scale) == 1 and random.random() < 0.5:
            weights.zero_point = 5
        else:
            weights.dtype, weights.data = np.int16, codes(random, weights.shape, np.int16)
            op.outputs[0].scale *= 256
        assert_like_litert_on_random_inputs(random, build(op), match)


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_int4_weights(random, name, dtype, match):
    for _ in range(MODELS):
        is_wide = dtype == "int16"
        op = wide_product(random, name, "int64") if is_wide else MAKERS[name][0](random, dtype)
        content = build(with_int4_weights(op))
        if name == "DEPTHWISE_CONV_2D" and dtype != "int8":
            with pytest.raises(ValueError, match="misreads its int4 weights"):
                tflite.load(content, match=match)
        else:
            assert_like_litert_on_random_inputs(random, content, match)


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("name", ["ABS", "GELU", "LEAKY_RELU", "LOGISTIC", "RELU", "RELU6", "TANH"])
def test_every_code_of_an_activation(random, name, match):
    """LiteRT has other arithmetic for some powers of two, and for scales that are near them."""
    for scale in [2**-12, 2**-11, 2**-12 * 1.0003, *2 ** random.uniform(-16, -6, MODELS)]:
        op = widened(MAKERS[name][0](random, "int8"))
        op.inputs[0].shape = op.outputs[0].shape = EVERY_CODE.shape
        op.inputs[0].scale = scale
        assert_like_litert(build(op), match, [[EVERY_CODE]])


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("name", ["LOGISTIC", "TANH"])
def test_a_model_overflows_where_litert_does(random, name, match):
    op = widened(MAKERS[name][0](random, "int8"))
    op.inputs[0].shape = op.outputs[0].shape = EVERY_CODE.shape
    op.inputs[0].scale = 18.6
    assert_like_litert(build(op), match, [[EVERY_CODE]])
    assert (np.diff(tflite.load(build(op), match=match)(EVERY_CODE).astype(int)) < 0).any()
    assert (np.diff(getattr(nn, name.lower())(EVERY_CODE, x_scale=18.6).astype(int)) >= 0).all()


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("name", ["ADD", "MUL", "SUB"])
def test_many_pairs_of_codes(random, name, match):
    """A multiplier that is off in its 24th bit shows in one result of a thousand."""
    for _ in range(MODELS):
        op = widened(MAKERS[name][0](random, "int8"))
        for tensor in (*op.inputs, *op.outputs):
            tensor.shape, tensor.data = (21, 1001), None
        assert_like_litert_on_random_inputs(random, build(op), match)


def test_softmax_of_every_distance(random):
    x = np.stack([EVERY_CODE, np.full_like(EVERY_CODE, 32767)], 1)
    for scale in 2 ** random.uniform(-15, -11, MODELS):
        tensors = [Tensor(x.shape, np.int16, scale)], [Tensor(x.shape, np.int16, 2**-15)]
        op = Op("SOFTMAX", *tensors, "SoftmaxOptions", beta=random.uniform(0.5, 2))
        assert_like_litert(build(op), "reference", [[x]])
    op.inputs[0].scale, op.options["beta"] = 5, 1
    assert_like_litert(build(op), "reference", [[x]])
    op.inputs[0].scale = 5.01
    with pytest.raises(ValueError, match="LiteRT overflows"):
        tflite.load(build(op))


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("name", ["ADD", "SUB"])
def test_sums_by_shifts(random, name, match):
    for shift in (0, 1, 5, 14):
        op = widened(MAKERS[name][0](random, "int8"))
        op.options["potScaleInt16"] = True
        op.inputs[0].scale = op.inputs[1].scale = op.outputs[0].scale = 2.0**-12
        pick(random, *op.inputs).scale /= 2**shift
        for tensor in op.inputs if name == "ADD" else ():
            tensor.shape, tensor.data = op.outputs[0].shape, None
        assert_like_litert_on_random_inputs(random, build(op), match)
    op.outputs[0].scale *= 2
    with pytest.raises(ValueError, match="must have its inputs' greater scale"):
        tflite.load(build(op), match=match)


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", 0), ("uint8", 128)])
def test_a_product_of_fractions_in_8_bits(random, dtype, zero_point, match):
    pair = [Tensor((5, 1000), np.int16, 2**-15) for _ in range(2)]
    op = Op("MUL", pair, [Tensor((5, 1000), dtype, 2**-7, zero_point)], "MulOptions")
    assert_like_litert_on_random_inputs(random, build(op), match)


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize(
    "types",
    [
        "float32-int16",
        "int8-int16",
        "uint8-int16",
        "int16-int16",
        "int16-int8",
        "int16-int32",
        "int32-int8",
        "int32-int16",
    ],
)
def test_quantize(random, types, match):
    scales = {"int16": 2e-4, "int32": 4e-9 if types.startswith("int32") else 1e-7}

    def tensor(shape, dtype):
        if dtype not in scales:
            return quantized(random, shape, dtype)
        zero_point = 0 if types == "int16-int16" else pick(random, 0, 0, -77)
        return Tensor(shape, dtype, scale_near(random, scales[dtype]), zero_point)

    for _ in range(MODELS):
        shape = sizes(random, 2, 100)
        x, output = (tensor(shape, dtype) for dtype in types.split("-"))
        if x.dtype == "int32":
            x.zero_point = 0
        assert_like_litert_on_random_inputs(random, build(Op("QUANTIZE", [x], [output])), match)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_the_optimized_quantize_round_its_ties(random, dtype):
    """It multiplies groups of eight, and divides the rest. The delegate declines a seventh axis."""
    shape = (1,) * 6 + (15,)
    for _ in range(MODELS // 2):
        output = Tensor(shape, dtype, scale_near(random, 0.01), 100 * (dtype == "uint8"))
        ties = np.float32((random.integers(-100, 100, (30, 1, *shape)) + 0.5) * output.scale)
        floats = np.nextafter(ties, ties + np.float32(random.integers(-1, 2, ties.shape)))
        content = build(Op("QUANTIZE", [Tensor(shape, "float32")], [output]))
        assert_like_litert(content, "xnnpack", floats)


@pytest.mark.parametrize("name", ONLY_8_BITS)
def test_what_litert_lacks_for_int16_is_refused(random, name):
    with pytest.raises(ValueError, match=f"{name}.*int16"):
        tflite.load(build(widened(MAKERS[name][0](random, "int8"))))
