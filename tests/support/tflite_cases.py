"""One-operator models with random shapes, scales and options. Each maker gives an `Op`.

`classifier` is a small whole model.
"""

import functools

import numpy as np

from tests.support import codes
from tests.support.tflite_builder import Op, Tensor, build, constant


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def sizes(random, rank, most=6):
    return tuple(random.integers(1, most, rank, endpoint=True).tolist())


def scale_near(random, value, shape=()):
    """A third are powers of two, which make ties common."""
    exponents = np.log2(value) + random.uniform(-1, 1, shape)
    return np.float32(2 ** (np.rint(exponents) if random.random() < 0.33 else exponents))


def quantized(random, shape, dtype, scale=0.05):
    if dtype == "float32":
        return Tensor(shape, dtype)
    zero_point = int(random.integers(64, 192)) + np.iinfo(dtype).min
    return Tensor(shape, dtype, scale_near(random, scale), zero_point)


def like(tensor, shape):
    return Tensor(shape, tensor.dtype, tensor.scale, tensor.zero_point)


def integers(values):
    return constant(np.array(values, np.int32))


def fused(random):
    return {"fusedActivationFunction": int(random.integers(4))}


def window(random, image, dilates):
    """A filter's size, the result's height and width, and the options."""
    size, stride = sizes(random, 2, 3), sizes(random, 2, 3)
    if dilates and random.random() < 0.25:  # for which LiteRT has ways of its own
        size = stride = (1, 1)
    dilation = sizes(random, 2, 2) if dilates else (1, 1)
    reach = (np.array(size) - 1) * dilation
    valid = bool(random.integers(2)) and all(reach < image)
    result = -(-(image - reach * valid) // stride)
    options = {"padding": int(valid), "strideH": stride[0], "strideW": stride[1], **fused(random)}
    if dilates:
        options.update(dilationHFactor=dilation[0], dilationWFactor=dilation[1])
    return size, tuple(result.tolist()), options


def product(random, name, table, x, weight_shape, axis, result_shape, options):
    channels = weight_shape[axis]
    is_old, is_float = x.dtype == "uint8", x.dtype == "float32"
    # LiteRT wants the scales of dynamic-range filters per channel, if the channels are in groups.
    is_plain = name == "FULLY_CONNECTED" or (not axis and weight_shape[3] == x.shape[3])
    per_channel = not is_old and (random.random() < 0.6 or (is_float and not is_plain))
    scales = scale_near(random, 0.01, (channels,) if per_channel else ())
    values = codes(random, weight_shape, "uint8" if is_old else "int8")
    zero_point = int(random.integers(100, 156)) if is_old else 0
    axis = axis if per_channel else 0
    weights = constant(values if is_old else np.maximum(values, -127), scales, zero_point, axis)
    if is_float:
        bias = constant(random.standard_normal(channels).astype(np.float32))
    else:
        bias = constant(random.integers(-3000, 3000, channels, np.int32), scales * x.scale)
    if name == "FULLY_CONNECTED" and random.random() < 0.3:
        bias = None
    output = quantized(random, result_shape, x.dtype, 0.05 * np.sqrt(values.size / channels))
    return Op(name, [x, weights, bias], [output], table, **options)


def fully_connected(random, dtype):
    leading, (depth, channels) = sizes(random, pick(random, 1, 2)), sizes(random, 2, 40)
    keeps = bool(random.integers(2))
    x = quantized(random, (*leading, depth), dtype)
    result = (*leading, channels) if keeps else (np.prod(leading), channels)
    options = {"keepNumDims": keeps, "asymmetricQuantizeInputs": pick(random, False, True)}
    options.update(fused(random))
    shape = (channels, depth)
    return product(random, "FULLY_CONNECTED", "FullyConnectedOptions", x, shape, 0, result, options)


def conv(random, dtype):
    batch, groups = pick(random, 1, 2), pick(random, 1, 1, 2, 3)
    image, (depth, each) = sizes(random, 2, 12), sizes(random, 2, 10)
    size, result, options = window(random, image, dilates=True)
    x = quantized(random, (batch, *image, depth * groups), dtype)
    shape, result = (each * groups, *size, depth), (batch, *result, each * groups)
    return product(random, "CONV_2D", "Conv2DOptions", x, shape, 0, result, options)


def depthwise(random, dtype):
    batch, multiplier, image = pick(random, 1, 2), pick(random, 1, 1, 2, 3), sizes(random, 2, 12)
    depth = int(random.integers(1, 6)) * (4 if dtype == "float32" else pick(random, 1, 7))
    size, result, options = window(random, image, dilates=True)
    options["depthMultiplier"] = multiplier
    x = quantized(random, (batch, *image, depth), dtype)
    shape, result = (1, *size, depth * multiplier), (batch, *result, depth * multiplier)
    table = "DepthwiseConv2DOptions"
    return product(random, "DEPTHWISE_CONV_2D", table, x, shape, 3, result, options)


def pool(name, random, dtype):
    batch, *image, depth = sizes(random, 4, 9)
    (height, width), result, options = window(random, image, dilates=False)
    x = quantized(random, (batch, *image, depth), dtype)
    output = like(x, (batch, *result, depth))
    return Op(
        name, [x], [output], "Pool2DOptions", filterHeight=height, filterWidth=width, **options
    )


def binary(name, random, dtype):
    shape = sizes(random, pick(random, 1, 2, 3, 4))
    other = tuple(pick(random, size, size, 1) for size in shape[random.integers(len(shape)) :])
    pair = [quantized(random, shape, dtype), quantized(random, other, dtype)]
    if random.random() < 0.4:
        pair[1].data = codes(random, other, dtype)
    output = quantized(random, shape, dtype, 0.2 if name == "MUL" else 0.1)
    table = f"{name.title()}Options"
    return Op(name, pair[:: pick(random, 1, -1)], [output], table, **fused(random))


def mean(random, dtype):
    x = quantized(random, sizes(random, 4), dtype)
    axes, keeps = pick(random, (1, 2), (-1,), (0, 2), (2, 1, 3)), pick(random, False, True)
    output = quantized(random, np.zeros(x.shape).sum(axes, keepdims=keeps).shape, dtype, 0.03)
    return Op("MEAN", [x, integers(axes)], [output], "ReducerOptions", keepDims=keeps)


def activation(name, random, dtype):
    x = quantized(random, sizes(random, 2, 30), dtype)
    output, least = quantized(random, x.shape, dtype), np.iinfo(dtype).min
    if name in ("LOGISTIC", "SOFTMAX"):
        output.scale, output.zero_point = 1 / 256, least
    if name == "TANH":
        output.scale, output.zero_point = 1 / 128, least + 128
    table, options = {
        "GELU": ("GeluOptions", {"approximate": pick(random, False, True)}),
        "LEAKY_RELU": ("LeakyReluOptions", {"alpha": random.uniform(0.01, 0.5)}),
        "SOFTMAX": ("SoftmaxOptions", {"beta": random.uniform(0.5, 2)}),
    }.get(name, (None, {}))
    return Op(name, [x], [output], table, **options)


def quantize(random, dtype):
    x = quantized(random, sizes(random, 2, 40), pick(random, "float32", "float32", "int8", "uint8"))
    return Op("QUANTIZE", [x], [quantized(random, x.shape, dtype)])


def dequantize(random, dtype):
    x = quantized(random, sizes(random, 2, 30), dtype)
    return Op("DEQUANTIZE", [x], [Tensor(x.shape, "float32")])


def moving(name, random, dtype):
    x = quantized(random, sizes(random, pick(random, 2, 3, 4)), dtype)
    zeros, rank = np.zeros(x.shape), len(x.shape)
    axis = int(random.integers(-rank, rank))

    def op(operands, *results, table=None, **options):
        return Op(name, operands, [like(x, each.shape) for each in results], table, **options)

    if name in ("PAD", "PADV2"):
        widths = random.integers(0, 3, (rank, 2))
        value = [constant(np.full(1, 7, dtype), x.scale, x.zero_point)] * (name == "PADV2")
        return op([x, integers(widths), *value], np.pad(zeros, widths))
    if name == "TRANSPOSE":
        order = random.permutation(rank)
        return op([x, integers(order)], zeros.transpose(order))
    if name == "RESHAPE":
        return op([x, integers([-1, x.shape[0]])], zeros.reshape(-1, x.shape[0]))
    if name == "EXPAND_DIMS":
        return op([x, integers(axis)], np.expand_dims(zeros, axis))
    if name == "SQUEEZE":
        return op([x], zeros.squeeze(), table="SqueezeOptions")
    if name == "PACK":
        result = np.stack([zeros] * 2, axis)
        return op([x, like(x, x.shape)], result, table="PackOptions", valuesCount=2, axis=axis)
    if name == "UNPACK":
        results = np.moveaxis(zeros, axis, 0)
        return op([x], *results, table="UnpackOptions", num=len(results), axis=axis)
    if name == "CONCATENATION":
        shape = zeros.take([0, 0], axis).shape
        other = quantized(random, shape, dtype) if dtype == "uint8" else like(x, shape)
        result = np.concatenate([zeros, np.zeros(shape)], axis)
        return op([x, other], result, table="ConcatenationOptions", axis=axis)
    if name == "SPLIT":
        results = np.split(zeros, x.shape[axis] if x.shape[axis] % 2 else 2, axis)
        return op([integers(axis), x], *results, table="SplitOptions", numSplits=len(results))
    if name == "SPLIT_V":
        x.shape = zeros.take([0] * 6, axis).shape
        results = np.split(np.zeros(x.shape), [1, 4], axis)
        operands = [x, integers([1, -1, 2]), integers(axis)]
        return op(operands, *results, table="SplitVOptions", numSplits=3)
    begin = random.integers(0, x.shape)
    if name == "SLICE":
        counts = [pick(random, -1, 1, size - at) for size, at in zip(x.shape, begin, strict=True)]
        result = zeros[tuple(slice(at, None) for at in begin)][
            tuple(slice(None if count == -1 else count) for count in counts)
        ]
        return op([x, integers(begin), integers(counts)], result)
    index = [
        pick(random, at, slice(at, size, 2), slice(at - size, None, -1), slice(None, at + 1, 1))
        for size, at in zip(x.shape, begin.tolist(), strict=True)
    ]
    cuts = [each if isinstance(each, slice) else slice(each, each + 1, 1) for each in index]
    masks = {
        "beginMask": sum((cut.start is None) << at for at, cut in enumerate(cuts)),
        "endMask": sum((cut.stop is None) << at for at, cut in enumerate(cuts)),
        "shrinkAxisMask": sum(isinstance(each, int) << at for at, each in enumerate(index)),
    }
    fields = [[getattr(cut, field) or 0 for cut in cuts] for field in ("start", "stop", "step")]
    return op(
        [x, *map(integers, fields)], zeros[tuple(index)], table="StridedSliceOptions", **masks
    )


def classifier():
    """A convolution, a residual sum, a pool, a fully connected layer and a softmax."""
    random = np.random.default_rng(0)

    def layer(name, table, x, shape, output, **options):
        scales = np.float32(random.uniform(0.001, 0.002, shape[0]))
        weights = constant(np.maximum(codes(random, shape, np.int8), -127), scales)
        bias = constant(
            random.integers(-500, 500, shape[0], np.int32), scales * np.float32(x.scale)
        )
        return Op(name, [x, weights, bias], [output], table, **options)

    x, features, summed = (
        Tensor((1, 8, 8, 3), np.int8, scale, -1) for scale in (0.02, 0.021, 0.03)
    )
    pooled = Tensor((1, 4, 4, 3), np.int8, 0.03, -1)
    logits, chances = Tensor((1, 10), np.int8, 0.04, 5), Tensor((1, 10), np.int8, 1 / 256, -128)
    window = {"strideH": 2, "strideW": 2, "filterHeight": 2, "filterWidth": 2}
    return build(
        layer("CONV_2D", "Conv2DOptions", x, (3, 3, 3, 3), features, strideH=1, strideW=1),
        Op("ADD", [x, features], [summed], "AddOptions"),
        Op("AVERAGE_POOL_2D", [summed], [pooled], "Pool2DOptions", **window),
        layer("FULLY_CONNECTED", "FullyConnectedOptions", pooled, (10, 48), logits),
        Op("SOFTMAX", [logits], [chances], "SoftmaxOptions", beta=1.0),
    )


def _family(maker, dtypes, names):
    return {name: (functools.partial(maker, name), dtypes) for name in names.split()}


BYTES, ALL = ("int8", "uint8"), ("int8", "uint8", "float32")
MAKERS = {
    "CONV_2D": (conv, ALL),
    "DEPTHWISE_CONV_2D": (depthwise, ALL),
    "FULLY_CONNECTED": (fully_connected, ALL),
    "DEQUANTIZE": (dequantize, BYTES),
    "MEAN": (mean, BYTES),
    "QUANTIZE": (quantize, BYTES),
    **_family(binary, BYTES, "ADD MUL SUB"),
    **_family(pool, BYTES, "AVERAGE_POOL_2D MAX_POOL_2D"),
    **_family(activation, BYTES, "GELU HARD_SWISH LEAKY_RELU LOGISTIC SOFTMAX TANH"),
    **_family(activation, BYTES, "RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1"),
    **_family(activation, ("int8",), "ABS ELU"),
    **_family(moving, ALL, "CONCATENATION EXPAND_DIMS PACK PAD PADV2 RESHAPE SLICE SPLIT"),
    **_family(moving, ALL, "SPLIT_V SQUEEZE STRIDED_SLICE TRANSPOSE UNPACK"),
}
