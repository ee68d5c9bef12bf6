"""More one-operator models: those of detection, segmentation, pose and speech, and the plain steps
round a quantized body. An input that may not have any values has a `span` to draw them from."""

import functools

import numpy as np

from tests.support import codes
from tests.support.tflite_builder import Op, Tensor, constant
from tests.support.tflite_cases import fused, integers, like, pick, quantized, scale_near, sizes

CODES = ("int8", "uint8", "int16")
NUMBERS = ("float32", "int32", "int64")


def tensor(random, shape, dtype, scale=0.05, span=None):
    if dtype == "int16":
        made = Tensor(shape, dtype, scale_near(random, scale / 256))
    else:
        made = quantized(random, shape, dtype, scale) if dtype in CODES else Tensor(shape, dtype)
    made.span = span
    return made


def draw(random, each):
    dtype, span = np.dtype(each.dtype), getattr(each, "span", None)
    if dtype.kind == "b":
        return np.asarray(random.random(each.shape) < 0.5)
    if dtype.kind == "f":
        values = random.uniform(*span or (-8, 8), each.shape)
        return np.asarray(np.ceil(values * 4) / 4 if random.random() < 0.3 else values, dtype)
    limits = np.iinfo(dtype)
    return np.asarray(random.integers(*span or (limits.min, limits.max), each.shape, dtype, True))


def maybe_constant(random, each):
    if random.random() < 0.4:
        each.data = draw(random, each)
    return each


def broadcasting(random):
    shape = sizes(random, pick(random, 1, 2, 3)) + sizes(random, 1, 40)
    return shape, tuple(
        pick(random, size, size, 1) for size in shape[random.integers(len(shape) + 1) :]
    )


def binary(name, random, dtype):
    shape, other = broadcasting(random)
    compares = "EQUAL" in name or name in ("LESS", "GREATER")
    span = (-3, 3) if compares else (-20000, 20000) if dtype in NUMBERS[1:] else None
    a, b = tensor(random, shape, dtype, span=span), tensor(random, other, dtype, span=span)
    output = tensor(
        random, shape, "bool" if compares else dtype, 0.5 if "SQUARED" in name else 0.05
    )
    if "DIV" in name or "MOD" in name:
        b.span = pick(random, (1, 100), (-100, -1))
        a.scale = b.scale = output.scale = None
    elif name == "POW":
        a.span = (0.1, 4)
    elif name == "PRELU":
        b = tensor(random, other, "int8" if dtype == "int16" else dtype, 0.01)
    elif random.random() < 0.5:
        a, b = b, a
    if name in ("ADD", "SUB", "MUL", "DIV"):
        return Op(
            name,
            [a, maybe_constant(random, b)],
            [output],
            f"{name.title()}Options",
            **fused(random),
        )
    return Op(name, [a, maybe_constant(random, b)], [output])


def unary(name, random, dtype):
    x = tensor(random, sizes(random, 2, 30), dtype, 0.02)
    output = tensor(random, x.shape, dtype, 0.02)
    if name in ("SQRT", "RSQRT") or (name, dtype) == ("LOG", "float32"):
        x.span = (0.01, 100) if dtype == "float32" else (x.zero_point, np.iinfo(dtype).max)
    elif dtype in NUMBERS[1:]:
        x.span = (-(10**9), 10**9)
    table, options = {
        "GELU": ("GeluOptions", {"approximate": pick(random, False, True)}),
        "LEAKY_RELU": ("LeakyReluOptions", {"alpha": random.uniform(0.01, 1.5)}),
        "SOFTMAX": ("SoftmaxOptions", {"beta": random.uniform(0.5, 2)}),
    }.get(name, (None, {}))
    return Op(name, [x], [output], table, **options)


CASTABLE = (*CODES, *NUMBERS, "uint16", "uint32", "float16", "bool")


def cast(random, dtype):
    x = Tensor(sizes(random, 2, 30), dtype)
    x.span = pick(random, (-300, 300), (-60000, 60000)) if "float" in dtype else None
    return Op("CAST", [x], [Tensor(x.shape, pick(random, *CASTABLE))])


def select(name, random, dtype):
    shape, other = broadcasting(random)
    masked = other if name == "SELECT_V2" else pick(random, shape, shape[:1], ())
    a = tensor(random, shape, dtype)
    b = maybe_constant(random, like(a, other if name == "SELECT_V2" else shape))
    return Op(name, [maybe_constant(random, Tensor(masked, "bool")), a, b], [like(a, shape)])


def reduction(name, random, dtype):
    x = tensor(
        random, sizes(random, 4), dtype, span=(-9999, 9999) if dtype in NUMBERS[1:] else None
    )
    if (name, dtype) == ("REDUCE_PROD", "float32"):
        x.span = (0.8, 1.2)
    if name.startswith("ARG"):
        axis, kind = int(random.integers(-4, 4)), pick(random, "int32", "int64")
        output = Tensor(np.zeros(x.shape).sum(axis).shape, kind)
        table = "ArgMaxOptions" if name == "ARG_MAX" else "ArgMinOptions"
        return Op(
            name, [x, integers(axis)], [output], table, outputType=2 if kind == "int32" else 4
        )
    axes = pick(random, (1, 2), (-1,), (0, 2), (2, 1, 3), (0, 1, 2, 3))
    keeps = pick(random, False, True)
    shape = np.zeros(x.shape).sum(axes, keepdims=keeps).shape
    output = tensor(random, shape, dtype, 0.2) if name == "SUM" else like(x, shape)
    return Op(name, [x, integers(axes)], [output], "ReducerOptions", keepDims=keeps)


def gather(name, random, dtype):
    x, kind = (
        tensor(random, sizes(random, 3) + sizes(random, 1, 20), dtype),
        pick(random, "int16", "int32", "int64"),
    )
    own = sizes(random, pick(random, 0, 1, 2))
    if name == "GATHER":
        axis = int(random.integers(4))
        shared = int(random.integers(axis + 1))
        indexes = Tensor(x.shape[:shared] + own, kind)
        indexes.span, shape = (0, x.shape[axis] - 1), x.shape[:axis] + own + x.shape[axis + 1 :]
        table, options = "GatherOptions", {"axis": axis - pick(random, 0, 4), "batchDims": shared}
    else:
        depth = int(random.integers(1, 5))
        indexes = Tensor((*own, depth), kind)
        indexes.span, shape = (0, np.array(x.shape[:depth]) - 1), own + x.shape[depth:]
        table, options = None, {}
    maybe_constant(random, pick(random, x, indexes))
    return Op(name, [x, indexes], [like(x, shape)], table, **options)


def resize(name, random, dtype):
    x = tensor(random, (pick(random, 1, 2), *sizes(random, 2, 9), pick(random, 1, 3, 8, 21)), dtype)
    factor = pick(random, None, None, None, 2, 8)
    size = tuple(factor * each for each in x.shape[1:3]) if factor else sizes(random, 2, 30)
    mode = pick(random, {}, {"alignCorners": True}, {"halfPixelCenters": True})
    table = f"{name.title().replace('_', '')}Options"
    return Op(name, [x, integers(size)], [like(x, (x.shape[0], *size, x.shape[3]))], table, **mode)


def moving(name, random, dtype):
    count, height, width, depth = shape = sizes(random, 4, 4)
    block, blocks, margins = (
        int(random.integers(1, 4)),
        random.integers(1, 4, 2),
        random.integers(0, 2, (2, 2)),
    )
    operands, table, options = [], None, {}
    if "DEPTH" in name:
        pair = (
            (count, height * block, width * block, depth),
            (count, height, width, depth * block**2),
        )
        shape, result = pair[:: 1 if name == "SPACE_TO_DEPTH" else -1]
        table, options = f"{name.title().replace('_', '')}Options", {"blockSize": block}
    elif "BATCH" in name:
        axes = pick(random, 1, 2, 2)
        small, blocks, margins = (
            np.array([height + 2, width + 2])[:axes],
            blocks[:axes],
            margins[:axes],
        )
        pair = (
            (count, *small * blocks - margins.sum(1), depth),
            (count * blocks.prod(), *small, depth),
        )
        shape, result = pair[:: 1 if name == "SPACE_TO_BATCH_ND" else -1]
        operands = [integers(blocks), integers(margins)]
    elif name == "TILE":
        copies = random.integers(1, 4, 4)
        operands, result = [integers(copies)], tuple(copies * shape)
    elif name in ("BROADCAST_TO", "FILL"):
        result, shape = broadcasting(random)
        operands, shape = [integers(result)], () if name == "FILL" else shape
    elif name == "REVERSE_V2":
        operands, result = [integers(pick(random, [0], [-1], [1, 2]))], shape
    else:
        mode = int(random.integers(2))
        widths = random.integers(0, np.array(shape)[:, None] + mode, (4, 2))
        operands, result = [integers(widths)], tuple(widths.sum(1) + shape)
        table, options = "MirrorPadOptions", {"mode": mode}
    x = tensor(random, tuple(map(int, shape)), dtype)
    return Op(
        name, [x, *operands][:: -1 if name == "FILL" else 1], [like(x, result)], table, **options
    )


def weights_for(random, shape, dtype, axis=None):
    scales = scale_near(random, 0.01, () if axis is None else (shape[axis],))
    if dtype == "uint8":
        return constant(codes(random, shape, "uint8"), scales, int(random.integers(100, 156)))
    return constant(np.maximum(codes(random, shape, "int8"), -127), scales, 0, axis or 0)


def transpose_conv(random, dtype):
    image, taps, strides = (np.array(sizes(random, 2, most)) for most in (6, 5, 3))
    count, depth, channels, valid = (
        pick(random, 1, 2),
        *sizes(random, 2, 20),
        int(random.integers(2)),
    )
    shape = (
        count,
        *(image - 1) * strides + (taps if valid else 1) + random.integers(strides),
        channels,
    )
    x = tensor(random, (count, *image, depth), dtype)
    axis = None if dtype == "uint8" or random.random() < 0.3 else 0
    weights = weights_for(random, (channels, *taps, depth), dtype, axis)
    options = {
        "padding": valid,
        "strideH": int(strides[0]),
        "strideW": int(strides[1]),
        **fused(random),
    }
    kind = pick(random, "int32", "int64") if dtype == "int16" else "int32"
    if dtype == "int16":
        options["quantizedBiasType"] = pick(random, 0, 2 if kind == "int32" else 4)
    if dtype == "float32":
        bias = constant(np.float32(random.standard_normal(channels)))
    else:
        bias = constant(random.integers(-3000, 3000, channels, kind), weights.scale * x.scale)
    operands = [integers(shape), weights, x, bias][: pick(random, 3, 4, 4)]
    output = tensor(random, shape, dtype, 0.1 * np.sqrt(depth))
    return Op("TRANSPOSE_CONV", operands, [output], "TransposeConvOptions", **options)


def batch_matmul(random, dtype):
    stack, (rows, depth, columns) = (
        sizes(random, pick(random, 0, 1, 1 + (dtype != "float32")), 3),
        sizes(random, 3, 24),
    )
    other = tuple(pick(random, size, 1) for size in stack[random.integers(len(stack) + 1) :])
    stacks, turns = (
        [stack, other][:: pick(random, 1, -1)],
        [pick(random, False, True) for _ in "ab"],
    )
    a = tensor(random, stacks[0] + (rows, depth)[:: -1 if turns[0] else 1], dtype)
    shape = stacks[1] + (depth, columns)[:: -1 if turns[1] else 1]
    if dtype == "float32":
        b = weights_for(random, shape, "int8", pick(random, None, len(shape) - 1 - turns[1]))
    else:
        b = maybe_constant(random, tensor(random, shape, pick(random, "int8", dtype), 0.01))
        b.zero_point *= pick(random, 0, 1) * (dtype == "int8")
    output = tensor(random, (*stack, rows, columns), dtype, 0.05 * np.sqrt(depth))
    options = {
        "adjX": turns[0],
        "adjY": turns[1],
        "asymmetricQuantizeInputs": pick(random, False, True),
    }
    return Op("BATCH_MATMUL", [a, b], [output], "BatchMatMulOptions", **options)


def svdf(random, dtype):
    count, rank, memory, (depth, units) = (
        pick(random, 1, 2),
        *sizes(random, 1, 3),
        *sizes(random, 1, 12),
        sizes(random, 2, 20),
    )
    x, features = (
        tensor(random, (count, depth), dtype),
        weights_for(random, (units * rank, depth), "int8"),
    )
    state = tensor(
        random, (count, units * rank * memory), "int16" if dtype == "int8" else dtype, 0.5
    )
    state.variable = True
    if dtype == "int8":
        times = constant(
            random.integers(-2000, 2000, (units * rank, memory), np.int16), scale_near(random, 1e-3)
        )
        bias, options = (
            constant(random.integers(-9999, 9999, units, np.int32)),
            {"fusedActivationFunction": 1},
        )
    else:
        times = weights_for(random, (units * rank, memory), "int8")
        bias, options = constant(np.float32(random.standard_normal(units))), fused(random)
    operands = [x, features, times, pick(random, bias, bias, None), state]
    options.update(rank=rank, asymmetricQuantizeInputs=pick(random, False, True))
    return Op(
        "SVDF", operands, [tensor(random, (count, units), dtype, 0.3)], "SVDFOptions", **options
    )


def _family(maker, dtypes, names):
    return {
        (name, dtype): functools.partial(maker, name) for name in names.split() for dtype in dtypes
    }


FLOAT, ALL = ["float32"], (*CODES, *NUMBERS)
MAKERS = {
    **_family(binary, NUMBERS, "ADD SUB MUL EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"),
    **_family(binary, NUMBERS[:2], "DIV"),
    **_family(binary, [*NUMBERS[:2], "int8", "int16"], "FLOOR_DIV FLOOR_MOD"),
    **_family(binary, [*ALL, "float16"], "MINIMUM MAXIMUM"),
    **_family(binary, [*NUMBERS[:2], "int8"], "SQUARED_DIFFERENCE"),
    **_family(binary, [*FLOAT, *CODES], "PRELU"),
    **_family(binary, FLOAT, "POW"),
    **_family(binary, ["bool"], "LOGICAL_AND LOGICAL_OR"),
    **_family(unary, ["bool"], "LOGICAL_NOT"),
    **_family(unary, NUMBERS[:2], "ABS NEG"),
    **_family(unary, [*FLOAT, "int8", "int16"], "EXP LOG RSQRT SQRT"),
    **_family(unary, FLOAT, "CEIL COS ELU FLOOR GELU HARD_SWISH LEAKY_RELU LOGISTIC RELU RELU6"),
    **_family(unary, FLOAT, "RELU_0_TO_1 RELU_N1_TO_1 ROUND SIN SOFTMAX SQUARE TANH"),
    **_family(select, ["int8", "float32", "int64"], "SELECT SELECT_V2"),
    **_family(reduction, ALL, "SUM REDUCE_MAX REDUCE_MIN"),
    **_family(reduction, NUMBERS, "MEAN REDUCE_PROD"),
    **_family(reduction, ["bool"], "REDUCE_ALL REDUCE_ANY"),
    **_family(reduction, ["float32", "int32", "int8", "uint8", "bool"], "ARG_MAX ARG_MIN"),
    **_family(gather, [*ALL, "bool"], "GATHER GATHER_ND"),
    **_family(resize, [*FLOAT, *CODES], "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"),
    **_family(resize, ["int32", "bool"], "RESIZE_NEAREST_NEIGHBOR"),
    **_family(moving, ["int8", "uint8", *NUMBERS], "SPACE_TO_DEPTH DEPTH_TO_SPACE"),
    **_family(moving, ALL, "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND"),
    **_family(moving, ["int8", "int16", "float32"], "BROADCAST_TO FILL MIRROR_PAD REVERSE_V2 TILE"),
    **{("CAST", dtype): cast for dtype in CASTABLE},
    **{("TRANSPOSE_CONV", dtype): transpose_conv for dtype in (*FLOAT, *CODES)},
    **{("BATCH_MATMUL", dtype): batch_matmul for dtype in ("float32", "int8", "int16")},
    **{("SVDF", dtype): svdf for dtype in ("float32", "int8")},
}
