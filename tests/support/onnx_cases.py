"""One-operator ONNX models with random options. Each function adds one to a Builder."""

import math
from functools import partial

import numpy as np

from tests.support.onnx_builder import Builder

F = np.float32
EPSILON = float(np.finfo(F).eps)


def shape_of(add, least=1, most=4):
    return tuple(add.integers(1, 5, add.integers(least, most)))


def axis_of(add, shape):
    return add.integers(-len(shape), len(shape) - 1)


def floats(add, shape):
    """A model needs a quantized operator. With int8, ONNX Runtime fails on its own rewrites."""
    return add("DequantizeLinear", add.input(shape, np.uint8), *add.pair(0.02, np.uint8))


FLOAT_LIMIT = 0.04 * 192  # of what `floats` gives


def broadcasting(add):
    shape = shape_of(add)
    other = tuple(add.pick(size, size, 1) for size in shape)[add.integers(0, len(shape)) :]
    return add.pick((shape, other), (other, shape), (shape, shape))


def window(add, *, dilates=True, is_pool=False, axes=None):
    """An image's sizes, and the attributes."""
    count = axes or add.pick(1, 2, 2)
    sizes = add.integers(1, 3, count)
    options = {"kernel_shape": sizes, "strides": add.integers(1, 2, count)}
    if mode := add.pick(None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID"):
        options["auto_pad"] = mode
        if is_pool:  # else ONNX Runtime's padding may be negative
            options["strides"] = list(map(min, sizes, options["strides"]))
    else:
        options["pads"] = [add.integers(0, size - 1) for size in sizes * 2]
        options["dilations"] = add.integers(1, 2, count) if dilates else None
        options["ceil_mode"] = add.integers(0, 1) if is_pool else None
    return add.integers(5, 9, count), options


def filters(add):
    """The shapes of an image and of its filters, and the attributes."""
    image, options = window(add, axes=add.pick(1, 2, 2, 3))
    groups = add.pick(1, 1, 2, 8)
    depth, count = add.pick((1, 1), (1, 2), (3, 5), (16, 8))
    shapes = (add.integers(1, 2), groups * depth, *image), (groups * count, depth)
    return shapes[0], (*shapes[1], *options["kernel_shape"]), {**options, "group": groups}


def coded_weights(add, shape, axis, is_constant=True):
    dtype = np.int8 if add.codes == np.int8 else add.pick(*add.weight_types)
    scale, zero_point = add.pair(0.004, dtype)
    zero_point = add.pick(zero_point, dtype(np.iinfo(dtype).min + 128))
    if axis is not None and add.pick(True, False):
        scale = F(scale * add.rng.uniform(0.5, 2, shape[axis]))
        zero_point = np.full(shape[axis], zero_point)
    return (
        add.values(shape, dtype) if is_constant else add.input(shape, add.codes),
        scale,
        zero_point,
    )


def qlinear_conv(add):
    image, shape, options = filters(add)
    if add.pick(False, False, True):
        image = (image[0], *image[2:], image[1])
        options.update(channels_last=1, domain="com.microsoft")
        add.weight_types = [add.codes.type]  # ONNX Runtime's option for exact sums misses this form
    bias = add.pick([], [np.int32(add.integers(-9000, 9000, shape[0]))])
    result = add.pair(0.02 * math.sqrt(math.prod(shape[1:])))
    operands = add.input(image), *add.pair(), *coded_weights(add, shape, 0)
    return add("QLinearConv", *operands, *result, *bias, **options)


def conv_integer(add):
    image, shape, options = filters(add)
    weights, _, weight_zero = coded_weights(add, shape, None)
    x, zero_points = add.input(image), (add.pair()[1], weight_zero)
    return add("ConvInteger", x, weights, *zero_points[: add.integers(0, 2)], **options)


def matrices(add):
    rows, depth, columns = add.integers(1, 20, 3)
    left = add.pick((depth,), (rows, depth), (2, rows, depth), (3, 1, rows, depth))
    return left, add.pick((depth, columns), (depth, columns), (2, depth, columns), (depth,))


def factors(add):
    left, right = matrices(add)
    if add.pick(True, True, False):
        b = coded_weights(add, right, 1 if len(right) == 2 else None)
    else:
        b = add.input(right), *add.pair(0.004)
    return (add.input(left), *add.pair()), b


def qlinear_matmul(add):
    add.opset = 20  # after which ONNX Runtime's option for exact sums misses this operator
    a, b = factors(add)
    return add("QLinearMatMul", *a, *b, *add.pair(0.06))


def matmul_integer(add):
    a, b = factors(add)
    return add("MatMulInteger", a[0], b[0], a[2], b[2])


def matmul_to_float(add):
    a, b = factors(add)
    return add("MatMulIntegerToFloat", a[0], b[0], a[1], b[1], a[2], b[2])


def general_shapes(add):
    rows, depth, columns = add.integers(1, 20, 3)
    flags = dict(zip(("transA", "transB"), add.integers(0, 1, 2), strict=True))
    a, b = (rows, depth)[:: 1 - 2 * flags["transA"]], (depth, columns)[:: 1 - 2 * flags["transB"]]
    bias = add.pick((columns,), (columns,), (1, columns), (), (rows, 1), (rows, columns))
    return a, b, bias, flags


def qgemm(add):
    a, b, shape, flags = general_shapes(add)
    bias = add.pick("", np.int32(add.integers(-9000, 9000, shape)))
    operands = add.input(a), *add.pair(), *coded_weights(add, b, 1 - flags["transB"]), bias
    return add("QGemm", *operands, *add.pick((), add.pair(0.06)), alpha=add.pick(1.0, 0.7), **flags)


def qlinear_binary(name, add):
    left, right = broadcasting(add)
    b = add.pick(add.input, add.values)(right)
    return add(name, add.input(left), *add.pair(), b, *add.pair(), *add.pair(0.1))


def qlinear_unary(name, add):
    alpha = add.pick(None, 0.3) if name == "QLinearLeakyRelu" else None
    return add(name, add.input(shape_of(add)), *add.pair(), *add.pair(0.01), alpha=alpha)


def qlinear_softmax(add):
    shape, result = shape_of(add, 2), (F(1 / 256), add.codes.type(np.iinfo(add.codes).min))
    options = {"axis": axis_of(add, shape), "opset": add.pick(11, 13)}
    return add("QLinearSoftmax", add.input(shape), *add.pair(), *result, **options)


def qlinear_pool(name, add):
    image, options = window(add, dilates=False, is_pool=True, axes=add.pick(1, 2, 2, 3))
    options = {**options, "count_include_pad": add.integers(0, 1)} if "Global" not in name else {}
    is_last, channels = add.integers(0, 1), add.integers(1, 9)
    x = add.input((2, *image, channels) if is_last else (2, channels, *image))
    return add(name, x, *add.pair(), *add.pair(), channels_last=is_last, **options)


def shapes_to_join(add):
    shape = shape_of(add)
    axis = axis_of(add, shape)
    shapes = [list(shape) for _ in range(add.integers(2, 4))]
    for each in shapes:
        each[axis] = add.integers(1, 4)
    return shapes, axis


def qlinear_concat(add):
    shapes, axis = shapes_to_join(add)
    parts = [x for shape in shapes for x in (add.input(shape), *add.pair())]
    return add("QLinearConcat", *add.pair(), *parts, axis=axis)


def qlinear_where(add):
    left, right = broadcasting(add)
    operands = add.input(left), *add.pair(), add.input(right), *add.pair()
    return add("QLinearWhere", add.input(left, bool), *operands, *add.pair())


def quantizing(name, add):
    shape, dtype = shape_of(add), add.pick(add.codes, add.codes, np.dtype(np.int16))
    axis, block = axis_of(add, shape), add.pick(0, 0, 2)
    sizes = add.pick((), (shape[axis],))
    if block:
        shape = tuple(size + 2 for size in shape)
        sizes = list(shape)
        sizes[axis] = -(-shape[axis] // block)
    scale = F(add.rng.uniform(0.01, 0.1, sizes))
    zero_point = add.pick([], [add.values(sizes, dtype)])
    x = add.input(shape, F if name == "QuantizeLinear" else dtype)
    return add(name, x, scale, *zero_point, axis=axis, block_size=block)


def dynamic_quantize(add):
    """With the product and the scaling that ONNX Runtime's quantize_dynamic puts after it."""
    codes, scale, zero_point = add("DynamicQuantizeLinear", add.input((3, 24), F), outputs=3)
    weights, weight_scale, weight_zero = coded_weights(add, (24, 5), 1)
    sums = add("Cast", add("MatMulInteger", codes, weights, zero_point, weight_zero), to=1)
    return add("Mul", sums, add("Mul", scale, weight_scale))


def either(add, shape):
    """Floats, or codes whose operator is a model's first."""
    return floats(add, shape) if add.pick(True, False) else add.input(shape)


def max_pool(add):
    image, options = window(add, is_pool=True, axes=add.pick(1, 2, 2, 3))
    return add("MaxPool", either(add, (2, add.integers(1, 9), *image)), **options)


def average_pool(add):
    image, options = window(add, is_pool=True, axes=add.pick(1, 2, 2, 3))
    add.bound = 27 * EPSILON * FLOAT_LIMIT
    return add(
        "AveragePool",
        floats(add, (2, add.pick(3, 16, 32), *image)),
        count_include_pad=add.integers(0, 1),
        **options,
    )


def reshape(add):
    shape = shape_of(add)
    return add("Reshape", either(add, shape), np.int64(add.pick([-1], [0, -1], shape[::-1])))


def flatten(add):
    shape = shape_of(add)
    return add("Flatten", either(add, shape), axis=add.integers(-len(shape), len(shape)))


def squeeze(add):
    return add(
        "Squeeze", either(add, (1, 3, 1, 2)), *add.pick([], [np.int64([0])], [np.int64([-2, 0])])
    )


def unsqueeze(add):
    return add("Unsqueeze", either(add, shape_of(add)), np.int64(add.pick([0], [-1], [2, 0])))


def transpose(add):
    shape = shape_of(add)
    return add(
        "Transpose",
        either(add, shape),
        perm=add.pick(None, add.rng.permutation(len(shape)).tolist()),
    )


def slice_(add):
    shape = shape_of(add)
    axes = add.rng.permutation(len(shape))[: add.integers(1, len(shape))]
    starts, ends = (
        np.int64([add.pick(add.integers(-6, 6), -(2**62), 2**62) for _ in axes]) for _ in "ab"
    )
    steps = np.int64([add.pick(1, 1, 2, -1, -2) for _ in axes])
    return add("Slice", either(add, shape), starts, ends, axes - add.pick(0, len(shape)), steps)


def split(add):
    options = add.pick({"num_outputs": 3}, {})
    sizes = [] if options else [np.int64([1, 5, 2])]
    return add("Split", either(add, (8, 2, 8)), *sizes, outputs=3, axis=add.pick(0, -1), **options)


def concat(add):
    shapes, axis = shapes_to_join(add)
    return add("Concat", *(floats(add, shape) for shape in shapes), axis=axis)


def expand(add):
    left, right = broadcasting(add)
    return add("Expand", either(add, left), np.int64(right))


def tile(add):
    shape = shape_of(add)
    return add("Tile", either(add, shape), np.int64(add.integers(1, 3, len(shape))))


def gather(add):
    shape = shape_of(add)
    axis = axis_of(add, shape)
    indexes = np.int64(add.integers(-shape[axis], shape[axis] - 1, shape_of(add, 0, 2)))
    return add("Gather", either(add, shape), add.pick(add.constant, add.given)(indexes), axis=axis)


def gather_elements(add):
    shape = shape_of(add)
    axis, sizes = axis_of(add, shape), [add.integers(1, size) for size in shape]
    sizes[axis] = add.integers(1, 6)
    indexes = add.pick(add.constant, add.given)(
        np.int64(add.integers(-shape[axis], shape[axis] - 1, sizes))
    )
    return add("GatherElements", either(add, shape), indexes, axis=axis)


def gather_nd(add):
    shape, shared = shape_of(add, 2), add.integers(0, 1)
    covered = np.array(shape[shared:][: add.integers(1, 3)])
    indexes = add.rng.integers(-covered, covered, (*shape[:shared], 3, len(covered)))
    return add(
        "GatherND",
        either(add, shape),
        add.pick(add.constant, add.given)(indexes),
        batch_dims=shared,
    )


def scatter_nd(add):
    shape = shape_of(add)
    depth = add.integers(1, len(shape))
    places = add.rng.permutation(list(np.ndindex(shape[:depth])))[:4]
    indexes = places - add.pick(0, np.array(shape[:depth]))
    return add("ScatterND", floats(add, shape), indexes, floats(add, (len(places), *shape[depth:])))


def top_k(add):
    shape = tuple(add.pick(size, 8 * size) for size in shape_of(add, 1, 3))
    axis = axis_of(add, shape)
    count = np.int64([add.integers(1, shape[axis])])
    return add("TopK", floats(add, shape), count, axis=axis, largest=add.integers(0, 1), outputs=2)


def trilu(add):
    offset = add.pick([], [np.int64(add.integers(-3, 3))])
    return add("Trilu", floats(add, shape_of(add, 2)), *offset, upper=add.integers(0, 1))


def cumulative_sum(add):
    shape = shape_of(add)
    x = add("Cast", floats(add, shape), to=add.pick(1, 6, 7))
    add.bound = max(shape) ** 2 * EPSILON * FLOAT_LIMIT
    options = {name: add.integers(0, 1) for name in ("exclusive", "reverse")}
    return add("CumSum", x, np.int64(axis_of(add, shape)), **options)


def pad(add):
    mode, shape = (
        add.pick("constant", "constant", "edge", "reflect", "wrap"),
        add.integers(4, 6, add.integers(1, 4)),
    )
    widths = np.int64(add.integers(-1 if mode == "constant" else 0, 2, 2 * len(shape)))
    return add("Pad", floats(add, shape), widths, *add.pick([], [F(1.5)]), mode=mode)


def depth_to_space(add):
    return add("DepthToSpace", floats(add, (2, 12, 3, 2)), blocksize=2, mode=add.pick("DCR", "CRD"))


def space_to_depth(add):
    return add("SpaceToDepth", floats(add, (2, 3, 6, 12)), blocksize=add.pick(2, 3))


def resize(add):
    shape, mode = (2, 3, *add.integers(2, 7, 2)), add.pick("nearest", "linear", "cubic")
    factors = F([1, 1, *(add.pick(0.6, 1, 1.5, 2, 3) for _ in "hw")])
    sizes = add.pick([factors], ["", np.int64([2, 3, *add.integers(1, 12, 2)])])
    options = {
        "coordinate_transformation_mode": add.pick(
            None, "align_corners", "asymmetric", "pytorch_half_pixel", "half_pixel_symmetric"
        ),
        "nearest_mode": add.pick(None, "floor", "ceil", "round_prefer_ceil"),
    }
    if mode == "cubic":
        options.update(cubic_coeff_a=add.pick(None, -0.5), exclude_outside=add.pick(0, 0, 1))
    is_coded = mode != "cubic" and add.pick(True, False)
    add.bound = 1 if is_coded else 8 * EPSILON * FLOAT_LIMIT
    return add(
        "Resize",
        add.input(shape) if is_coded else floats(add, shape),
        "",
        *sizes,
        mode=mode,
        **options,
    )


def sizes(add):
    """`x.reshape(len(x), x[0].size // 2, 2) + arange(2) + zeros(x.size).max()`, exported."""
    x = floats(add, (*shape_of(add), 2))
    first = add("Shape", x, end=1)
    half = add("Div", add("ReduceProd", add("Shape", x, start=1)), np.int64(2))
    pairs = add("Reshape", x, add("Concat", first, half, np.int64([2]), axis=0))
    counted = add(
        "Range", F(0), add("Cast", add("Gather", add("Shape", x), np.int64(-1)), to=1), F(1)
    )
    filled = add("ConstantOfShape", add("Unsqueeze", add("Size", x), np.int64([0])))
    return add("Sum", pairs, counted, add("ReduceMax", filled))


def unary(name, add):
    """OpenCL's functions are within 16 ulp, and ONNX Runtime's within less."""
    x = floats(add, shape_of(add))
    if name in ("Log", "Sqrt", "Reciprocal"):
        x = add("Add", add("Abs", x), F(0.01))
    add.bound = 32 * EPSILON * (math.exp(FLOAT_LIMIT) if name == "Exp" else FLOAT_LIMIT)
    options = {"alpha": add.pick(None, 0.3)} if name in ("Elu", "HardSigmoid", "LeakyRelu") else {}
    if name in ("IsInf", "IsNaN"):
        x = add("Div", add("Round", x), F(0))
        options["detect_negative"] = add.pick(None, 0) if name == "IsInf" else None
    if name == "Swish":
        add.opset, options["alpha"] = 24, add.pick(None, 0.3)
    if name == "Gelu":
        options["approximate"] = add.pick(None, "tanh")
    bounds = [add.pick("", F(-1)), add.pick("", F(2))] if name == "Clip" else []
    return add(name, x, *bounds, **options)


def table(add):
    """Float steps between two tensors of codes."""
    x = floats(add, shape_of(add))
    y = add(add.pick("Abs", "HardSigmoid", "HardSwish", "Relu", "Tanh"), x)
    y = add.pick(y, add("Mul", x, add("Sigmoid", y)), add("Div", y, F([[3]])))
    return add("QuantizeLinear", y, *add.pair(0.02))


def binary(name, add):
    left, right = broadcasting(add)
    if name in ("And", "Or", "Xor"):
        return add(name, add("Less", floats(add, left), F(0)), add("Not", add.input(right, bool)))
    if name == "Mod" or (name != "PRelu" and add.pick(False, False, True)):
        a = add("Cast", floats(add, left), to=add.pick(6, 7))
        return add(
            name, a, add("Cast", add.pick(-3, 2) * np.ones(right), to=add.nodes[-1].attribute[0].i)
        )
    if name == "PRelu":
        left = np.broadcast_shapes(left, right)
    return add(name, floats(add, left), add.pick(add.input, add.values)(right, F))


def power(add):
    add.bound = 32 * EPSILON * FLOAT_LIMIT**3
    return add("Pow", add("Abs", floats(add, shape_of(add))), F(add.pick(2, 3, 1.5)))


def where(add):
    left, right = broadcasting(add)
    return add("Where", add.input(right, bool), floats(add, left), add.values(right, F))


def cast(add):
    """To int16, and to uint8, int8, int32, int64, bool and float16."""
    x = add("Mul", floats(add, shape_of(add)), F(add.pick(1, 1000)))
    if add.pick(False, False, True):
        return add("CastLike", x, np.int16(0))
    return add("Cast", x, to=add.pick(2, 3, 6, 7, 9, 10))


SUMS = ("ReduceL1", "ReduceL2", "ReduceSum", "ReduceSumSquare")


def reduction(name, add):
    shape = shape_of(add, 3 if name.startswith("Global") else 1)
    if name.startswith("Global"):
        shape = (shape[0], add.pick(3, 16, 48), *shape[2:])
    count = math.prod(shape)
    add.bound = count * EPSILON * FLOAT_LIMIT * (count if name in SUMS else 1)
    add.bound *= FLOAT_LIMIT if name == "ReduceSumSquare" else 1
    x = floats(add, shape)
    if name.startswith("Global"):
        return add(name, x)
    if name.startswith("Arg"):
        options = {"axis": axis_of(add, shape), "select_last_index": add.integers(0, 1)}
        return add(name, add("Floor", x), keepdims=add.integers(0, 1), **options)
    axes = add.pick([], [add.rng.permutation(len(shape))[: add.integers(1, 2)] - len(shape)])
    return add(name, x, *axes, keepdims=add.integers(0, 1), noop_with_empty_axes=add.integers(0, 1))


def softmax(name, add):
    add.opset, shape = add.pick(11, 21), shape_of(add, 2)
    add.bound = (math.prod(shape) + 32) * EPSILON * (1 if name == "Softmax" else 4 * FLOAT_LIMIT)
    return add(name, floats(add, shape), axis=add.pick(None, axis_of(add, shape)))


def normalization(name, add):
    """An epsilon of 1 keeps the divisor from magnifying errors."""
    shape = shape_of(add, 3)
    axis = axis_of(add, shape) if name in ("LayerNormalization", "RMSNormalization") else None
    groups = add.pick(1, shape[1]) if name == "GroupNormalization" else None
    add.opset = 23 if name == "RMSNormalization" else add.opset
    count = {"BatchNormalization": 4, "RMSNormalization": 1}.get(name, 2)
    sizes = shape[1:2] if axis is None else shape[axis:]
    add.bound = 4 * (math.prod(shape) + 8) * EPSILON * FLOAT_LIMIT
    parameters = (F(add.rng.uniform(0, 1, sizes)) for _ in range(count))
    return add(name, floats(add, shape), *parameters, axis=axis, epsilon=1.0, num_groups=groups)


def unit_length(add):
    shape = shape_of(add)
    add.bound = (max(shape) + 4) * EPSILON
    return add(
        "LpNormalization",
        add("Round", floats(add, shape)),
        axis=axis_of(add, shape),
        p=add.pick(1, 2),
    )


def local_response(add):
    """ONNX Runtime keeps a running sum, whose error grows with the channels."""
    shape = shape_of(add, 4)
    add.bound = 48 * EPSILON * FLOAT_LIMIT
    return add(
        "LRN", floats(add, shape), size=add.pick(1, 3, 5), alpha=0.02, beta=add.pick(None, 0.5)
    )


def small(add, shape, terms):
    """Floats within 1, for a sum of this many products with those of `floats`."""
    add.bound = (terms + 2) ** 2 * EPSILON * FLOAT_LIMIT
    return F(add.rng.uniform(-1, 1, shape))


def conv(add):
    """Its order of sums goes by the pixels, the filters and the depth."""
    image, options = window(add, axes=add.pick(1, 2, 2, 2, 3))
    if add.pick(False, False, True):
        image, options = add.pick([1, 1], [3, 4], [4, 7], [12, 12]), {"kernel_shape": [1, 1]}
    groups, depth = add.pick((1, 3), (1, 150), (1, 1100), (2, 5), (8, 1))
    shape = (groups * add.pick(1, 4, 6, 20), depth, *options["kernel_shape"])
    weights = add.pick(small(add, shape, math.prod(shape[1:])), *[add.weights(shape, 0)[0]] * 4)
    bias = add.pick([], [F(add.rng.uniform(-1, 1, shape[0]))])
    return add(
        "Conv", floats(add, (2, groups * depth, *image)), weights, *bias, group=groups, **options
    )


def conv_transpose(add):
    image, shape, options = filters(add)
    groups, strides = options["group"], options["strides"]
    if "pads" in options:
        options["output_padding"] = [add.integers(0, each - 1) for each in strides]
    else:
        options["strides"] = list(map(min, strides, shape[2:]))
    shape = (image[1], shape[0] // groups, *shape[2:])
    bias = add.pick([], [small(add, shape[1] * groups, 0)])
    weights = add.pick(small(add, shape, 16 * 27), add.weights(shape, 1)[0])
    return add("ConvTranspose", floats(add, image), weights, *bias, **options)


def matmul(add):
    left, right = matrices(add)
    return add(
        "MatMul", floats(add, left), add.pick(add.given, add.constant)(small(add, right, 20))
    )


def gemm(add):
    a, b, shape, flags = general_shapes(add)
    bias = add.pick([], [small(add, shape, 0)])
    factors = {"alpha": add.pick(1.0, 0.7), "beta": add.pick(1.0, 0.5)}
    return add("Gemm", floats(add, a), small(add, b, 20), *bias, **flags, **factors)


def each_of(function, names):
    return {name: partial(function, name) for name in names.split()}


PRODUCTS = {
    "ConvInteger": conv_integer,
    "MatMulInteger": matmul_integer,
    "MatMulIntegerToFloat": matmul_to_float,
    "QGemm": qgemm,
    "QLinearConv": qlinear_conv,
    "QLinearMatMul": qlinear_matmul,
}
CASES = {
    **PRODUCTS,
    **each_of(qlinear_binary, "QLinearAdd QLinearMul"),
    **each_of(qlinear_unary, "QLinearLeakyRelu QLinearSigmoid"),
    **each_of(qlinear_pool, "QLinearAveragePool QLinearGlobalAveragePool"),
    **each_of(quantizing, "QuantizeLinear DequantizeLinear"),
    **each_of(unary, "Abs Ceil Clip Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity"),
    **each_of(unary, "LeakyRelu Log Neg Reciprocal Relu Round Sigmoid Sin Softplus Sqrt Tanh"),
    **each_of(unary, "IsInf IsNaN Mish Selu Sign Softsign Swish"),
    **each_of(binary, "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod"),
    **each_of(binary, "Mul Or PRelu Sub Xor"),
    **each_of(reduction, "ArgMax ArgMin GlobalAveragePool GlobalMaxPool"),
    **each_of(reduction, "ReduceMax ReduceMean ReduceMin"),
    **each_of(reduction, " ".join(SUMS)),
    **each_of(normalization, "GroupNormalization RMSNormalization"),
    **each_of(softmax, "LogSoftmax Softmax"),
    **each_of(normalization, "BatchNormalization InstanceNormalization LayerNormalization"),
    "AveragePool": average_pool,
    "Cast": cast,
    "Concat": concat,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "CumSum": cumulative_sum,
    "DepthToSpace": depth_to_space,
    "DynamicQuantizeLinear": dynamic_quantize,
    "Expand": expand,
    "Flatten": flatten,
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "Gemm": gemm,
    "LRN": local_response,
    "LpNormalization": unit_length,
    "MatMul": matmul,
    "MaxPool": max_pool,
    "NhwcMaxPool": lambda add: add("NhwcMaxPool", add.input((2, 6, 7, 3)), kernel_shape=[2, 3]),
    "Pad": pad,
    "Pow": power,
    "QLinearConcat": qlinear_concat,
    "QLinearSoftmax": qlinear_softmax,
    "QLinearWhere": qlinear_where,
    "Reshape": reshape,
    "Resize": resize,
    "ScatterND": scatter_nd,
    "Shape": sizes,
    "Slice": slice_,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Squeeze": squeeze,
    "Table": table,
    "Tile": tile,
    "TopK": top_k,
    "Transpose": transpose,
    "Trilu": trilu,
    "Unsqueeze": unsqueeze,
    "Where": where,
}


def one_operator(name, seed):
    """Its Builder, and its content."""
    add = Builder(seed, (np.uint8, np.int8)[seed % 2])
    outputs = CASES[name](add)
    return add, add.content(*([outputs] if isinstance(outputs, str) else outputs))
