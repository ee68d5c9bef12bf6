"""Each of fusion's rules fires, declines where it must, and changes no bit.

A case is a function of images, with the nodes that should be left of it. Which nodes are left
needs no device. The cases share their types and their stage, so that they need few programs.
"""

from functools import partial
from typing import NamedTuple

import clquant as clq
import numpy as np
import pytest
from clquant import nn
from clquant._graph import Executable, Tracer

from tests.support import assert_same, codes

_random = np.random.default_rng(14)
IMAGE = clq.Spec((2, 6, 5, 16), np.int8)
ZERO = -7
FILTERS = {side: codes(_random, (16, side, side, 16), np.int8) for side in (1, 3)}
MATRIX = FILTERS[1].reshape(16, 16)
TABLES = codes(_random, (3, 256), np.int8)
UNSIGNED_TABLE = codes(_random, 256, np.uint8)
CONSTANT = codes(_random, IMAGE.shape, np.int8)
BIASES = _random.standard_normal(16).astype(np.float32)
STAGE = clq.Requantize(np.float32(8e-4), zero_point=ZERO, rounding="half_even")
BY_COLUMN = clq.Requantize(np.linspace(1e-4, 2e-3, 16, dtype=np.float32), rounding="half_even")
CODINGS = {"a_scale": 0.03, "b_scale": 0.02, "out_scale": 0.04, "a_zero_point": ZERO}
LAST, FIRST = (0, 2, 3, 1), (0, 3, 1, 2)

add, sub, mul = (partial(each, **CODINGS) for each in (nn.add, nn.sub, nn.mul))
dense = partial(clq.matmul, b=MATRIX, a_zero_point=ZERO, output=STAGE)


def conv(x, side=1, **options):
    w = FILTERS[side].transpose(FIRST) if options.get("layout") == "nchw" else FILTERS[side]
    return clq.conv2d(x, w, **{"x_zero_point": ZERO, "output": STAGE, **options})


def padded(x, value=ZERO, widths=((0, 0), (1, 2), (0, 1), (0, 0))):
    return nn.pad(x, widths, value)


def table(x, index=0):
    return nn.lookup(x, TABLES[index])


def both(function, x):
    """Leaves x to be read, too."""
    return function(x), x


def floats(x, dtype=np.float32):
    return clq.dequantize(x, np.float32(0.1), dtype=dtype)


def biased(x):
    return clq.accumulate_biases(x, BIASES[: x.shape[-1]])


def channels_first_block(x, _):
    first = conv(nn.transpose(x, FIRST), layout="nchw")
    second = conv(padded(first, widths=((0, 0), (0, 0), (1, 1), (1, 1))), 3, layout="nchw")
    return nn.transpose(table(add(first, second)), LAST)


def swish(x, _):
    y = conv(x)
    return mul(y, table(y))


def shortcut(x, _):
    branch = conv(x, 3, padding="same")
    return add(conv(x), branch)


def late_residual(x, y):
    product = conv(x)
    return add(product, nn.max_pool2d(y, 1))


def shared_copy(x, _):
    turned = nn.transpose(x, (0, 2, 1, 3))
    return conv(turned), nn.max_pool2d(turned, 1)


class Case(NamedTuple):
    function: object
    nodes: str


# A lone table's maker, such as the first nn.lookup of "tables", reads only constants.
FUSED = {
    "pad": Case(lambda x, _: conv(padded(x), 3, stride=2), "nn.pad+conv2d"),
    "pad and padding": Case(lambda x, _: conv(padded(x), 3, padding=(2, 1)), "nn.pad+conv2d"),
    "pad and same": Case(
        lambda x, _: conv(padded(x), 3, padding="same", stride=2, dilation=(2, 1)), "nn.pad+conv2d"
    ),
    "two pads": Case(lambda x, _: conv(padded(padded(x))), "nn.pad+nn.pad+conv2d"),
    "pad of a slice": Case(lambda x, _: conv(padded(x[:, ::-2, 1:2]), 1), "nn.pad+conv2d"),
    "pad with more axes": Case(
        lambda x, _: conv(nn.pad(x[:, None], [(0, 0), (0, 0), (1, 1), (0, 0), (0, 0)], ZERO)[:, 0]),
        "nn.pad+conv2d",
    ),
    "pad before a transpose": Case(
        lambda x, _: conv(nn.transpose(padded(x), (0, 2, 1, 3)), 3), "nn.pad+conv2d"
    ),
    "pad that is also read": Case(lambda x, _: both(conv, padded(x)), "nn.pad nn.pad+conv2d"),
    "pad of a maximum": Case(
        lambda x, _: nn.max_pool2d(padded(x), 3, clamp=(ZERO, 100)), "nn.pad+nn.max_pool2d"
    ),
    "residual": Case(lambda x, y: add(conv(x), y), "conv2d+nn.add"),
    "residual first": Case(lambda x, _: add(x, conv(x)), "conv2d+nn.add"),
    "residual first, as XNNPACK subtracts": Case(
        lambda x, y: sub(y, conv(x), match="xnnpack"), "conv2d+nn.sub"
    ),
    "difference": Case(lambda x, y: sub(conv(x), y), "conv2d+nn.sub"),
    "product": Case(lambda x, y: mul(y, dense(x)), "matmul+nn.mul"),
    "constant residual": Case(lambda x, _: add(conv(x), CONSTANT), "conv2d+nn.add"),
    "strided residual": Case(lambda x, y: add(conv(x), y[:, ::-1]), "conv2d+nn.add"),
    "reshaped residual": Case(
        lambda x, y: add(conv(x).reshape(-1), y.reshape(1, -1)), "conv2d+nn.add"
    ),
    "shortcut": Case(shortcut, "conv2d conv2d+nn.add"),
    "late residual": Case(late_residual, "nn.max_pool2d conv2d+nn.add"),
    "table": Case(lambda x, _: nn.lookup(dense(x), UNSIGNED_TABLE), "matmul+nn.lookup"),
    "residual and table": Case(lambda x, y: table(add(conv(x), y)), "conv2d+nn.add+nn.lookup"),
    "table from an input": Case(
        lambda x, y: nn.lookup(conv(x), y.reshape(-1)[:256]), "conv2d+nn.lookup"
    ),
    "tables": Case(
        lambda x, _: table(nn.lookup(x, UNSIGNED_TABLE)[:, 1:], 1), "nn.lookup nn.lookup+nn.lookup"
    ),
    "swish": Case(swish, "nn.mul conv2d+nn.lookup+nn.mul"),
    "square": Case(lambda x, _: mul(x, x), "nn.mul nn.mul"),
    "constant term": Case(lambda x, _: sub(np.int8([9]), dense(x)), "nn.sub matmul+nn.sub"),
    "stage": Case(
        lambda x, _: clq.requantize(conv(x, output=None), BY_COLUMN), "conv2d+requantize"
    ),
    "reshaped stage": Case(
        lambda x, y: add(clq.requantize(dense(x, output=None).reshape(-1), STAGE), y.reshape(-1)),
        "matmul+requantize+nn.add",
    ),
    "bias after a stage": Case(
        lambda x, _: biased(clq.requantize(dense(x, output=None), clq.Dequantize(0.01))),
        "matmul+requantize+accumulate_biases",
    ),
    "bias of floats": Case(
        lambda x, _: biased(clq.gemm(floats(x), MATRIX.astype(np.float32), alpha=0.3, beta=0)),
        "dequantize gemm+accumulate_biases",
    ),
    "transpose": Case(lambda x, _: conv(nn.transpose(x, (0, 2, 1, 3))), "conv2d"),
    "transposes that cancel": Case(
        lambda x, _: nn.transpose(table(nn.transpose(conv(x), FIRST)), LAST), "conv2d+nn.lookup"
    ),
    "channels first": Case(channels_first_block, "conv2d nn.pad+conv2d+nn.add+nn.lookup"),
}

DECLINED = {
    "pad of another value": lambda x, _: conv(padded(x, ZERO + 1)),
    "pad of images": lambda x, _: conv(padded(x, widths=((1, 0), (1, 1), (0, 0), (0, 0)))),
    "pad of channels": lambda x, _: conv(padded(x[..., 1:], widths=((0, 0),) * 3 + ((1, 0),))),
    "pad that is sliced": lambda x, _: conv(padded(x)[:, 1:]),
    "pad that is reshaped": lambda x, _: conv(padded(x).reshape(2, 6, 9, 16)),
    "zero point from an input": lambda x, y: conv(padded(x, 0), x_zero_point=y[0, 0, 0, :1]),
    "pad of an average": lambda x, _: nn.average_pool2d(padded(x, -128), 3),
    "pad above the clamp": lambda x, _: nn.max_pool2d(padded(x), 3),
    "pad as wide as the window": lambda x, _: nn.max_pool2d(padded(x, -128), 2),
    "product that is an output": lambda x, y: both(partial(add, y), conv(x)),
    "reversed difference": lambda x, y: sub(y, conv(x)),
    "broadcast residual": lambda x, y: add(conv(x), y[0]),
    "broadcast product": lambda x, y: add(conv(x[:1]), y),
    "part of a product": lambda x, _: table(conv(x)[:1]),
    "reversed product": lambda x, y: add(conv(x)[::-1], y),
    "table that is an output": lambda x, _: both(table, table(x, 1)),
    "two parts of one array": lambda x, _: mul(x[0], table(x)[1]),
    "stage with other columns": lambda x, _: clq.requantize(
        clq.matmul(x, MATRIX[:, :8], a_zero_point=ZERO).reshape(-1, 16), BY_COLUMN
    ),
    "transpose that is flattened": lambda x, _: dense(nn.transpose(x, FIRST).reshape(-1, 16)),
    "transpose with two readers": shared_copy,
}

# Running these would prove nothing more, and each needs programs of its own.
ONLY_DECLINED = {
    "transcendental stage": lambda x, _: clq.requantize(
        dense(x, output=None), clq.Dequantize(0.01, activation="tanh")
    ),
    "bias after an activation": lambda x, _: biased(
        dense(x, output=clq.Dequantize(0.01, activation="relu"))
    ),
    "second bias": lambda x, _: biased(dense(x, output=clq.Dequantize(0.01, bias=BIASES))),
    "bias of float16": lambda x, _: biased(dense(x, output=clq.Dequantize(0.01, dtype=np.float16))),
    "pad of floats": lambda x, _: clq.conv2d(padded(floats(x), 0), FILTERS[1].astype(np.float32)),
    "transpose of a float operand": lambda x, _: clq.gemm(
        np.ones((3, 16), np.float32), nn.transpose(floats(x)[0, 0])
    ),
}


def recorded(function, *specs):
    tracer = Tracer()
    results = function(*map(tracer.input, specs or (IMAGE, IMAGE)))
    return tracer.finish(list(results) if isinstance(results, tuple) else [results])


def assert_fusion_keeps_the_bits(random, function, *specs):
    recording = recorded(function, *specs)
    inputs = [codes(random, spec.shape, spec.dtype) for spec in recording.inputs]
    fused, unfused = (
        Executable(recording, clq.current_context(), fuse=fuse)(inputs) for fuse in (True, False)
    )
    assert_same(tuple(fused), tuple(unfused))


@pytest.mark.parametrize("name", FUSED)
def test_a_rule_fires(name):
    assert list(recorded(FUSED[name].function).labels(fuse=True)) == FUSED[name].nodes.split()


@pytest.mark.parametrize("name", DECLINED | ONLY_DECLINED)
def test_a_rule_declines(name):
    recording = recorded((DECLINED | ONLY_DECLINED)[name])
    assert recording.labels(fuse=True) == recording.labels(fuse=False)


@pytest.mark.parametrize("name", FUSED | DECLINED)
def test_no_bit_changes(random, name):
    assert_fusion_keeps_the_bits(random, FUSED[name].function if name in FUSED else DECLINED[name])


def test_an_epilogue_takes_one_residual_and_then_one_table():
    recording = recorded(lambda x, y: add(add(table(add(conv(x), y)), y), x))
    assert list(recording.labels(fuse=True)) == ["conv2d+nn.add+nn.lookup", "nn.add", "nn.add"]


def test_a_product_that_may_overflow_stays_as_it_is():
    """Its error names it, and comes in its turn."""
    weights, row = np.ones((40000, 2), np.int8), clq.Spec((1, 40000), np.int8)

    def labels(**options):
        recording = recorded(lambda x: table(clq.matmul(x, weights, output=STAGE, **options)), row)
        return list(recording.labels(fuse=True))

    assert labels() == ["matmul", "nn.lookup"]
    assert labels(accumulator=clq.Accumulator(32, "wrap")) == ["matmul+nn.lookup"]


def moved(random, x):
    """One of the ways to view or copy four axes, or an elementwise node that copies may pass."""
    kind = random.integers(6)
    if kind == 0:
        steps = random.choice([1, 1, 1, 2, -1], 4)
        return x[tuple(slice(random.integers(min(size, 2)), None, step) if step > 0 else np.s_[::-1]
                       for size, step in zip(x.shape, steps, strict=True))]  # fmt: skip
    if kind == 1:
        return nn.transpose(x, range(4)).reshape(random.permutation(x.shape).tolist())
    if kind == 2:
        return nn.pad(x, random.choice([0, 0, 1], (4, 2)), -128)
    if kind == 3:
        return table(x, random.integers(3))
    if kind == 4:
        return nn.max_pool2d(x, 2, stride=1, padding=((0, 1), (1, 0)))
    return nn.transpose(x, random.permutation(4))


@pytest.mark.parametrize("seed", range(4))
def test_views_of_copies_keep_their_elements(seed):
    random = np.random.default_rng(seed)

    def function(x):
        for _ in range(7):
            x = moved(random, x)
        return x

    for _ in range(25):
        assert_fusion_keeps_the_bits(random, function, clq.Spec((2, 4, 6, 3), np.int8))
