"""Random graphs in the QDQ style, with the gaps and the extras that exporters leave."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tests.support.onnx_builder import Builder, onnx

F = np.float32
SHAPE = (1, 8, 4, 4)


class Value(NamedTuple):
    """An image of SHAPE, with the scale and zero point that it last had."""

    name: str
    pair: tuple


def convolution(add, x, _):
    weights, scales = add.weights(
        (8, 8, 3, 3), add.pick(None, 0), add.pick(np.int8, np.int8, add.codes), 0.001
    )
    if add.pick(*[False] * 5, True):
        weights = add.values((8, 8, 3, 3), F) / 50
    off = add.pick(1, 1, 1, 1.005, 1.1)
    bias = add.pick([], [add.bias(8, x.pair[0] * scales * off)], [add.values(8, F)])
    if add.pick(False, False, True):
        return add("Conv", add("Pad", x.name, np.int64([0, 0, 1, 1] * 2)), weights, *bias)
    return add("Conv", x.name, weights, *bias, pads=[1] * 4)


def sometimes_rounded(add, x, pair):
    """Now and then it leaves nodes that nothing reads."""
    return add.pick(x, *[add.rounded(x, pair)] * 3) if add.pick(True, False) else x


def dense(add, x, _):
    rows = add("Reshape", x.name, np.int64(add.pick([8, 16], [8, 16], [2, 4, 16])))
    is_matrix = len(add.initializers[-1].raw_data) == 16
    rows = sometimes_rounded(add, rows, x.pair)
    is_turned = add.pick(False, False, True)
    weights, scales = add.weights((16, 16), add.pick(None, 1 - is_turned), scale=0.002)
    weights = add("Transpose", weights, perm=[1, 0]) if is_turned else weights
    bias = add.pick([], [add.bias(16, x.pair[0] * scales)], [add.values(16, F)])
    if is_matrix and add.pick(True, False):
        y = add("Gemm", rows, weights, *bias, alpha=add.pick(1.0, 1.0, 0.5))
    else:
        y = add("MatMul", rows, weights)
        y = add("Add", y, *bias) if bias else y
    y = add("Relu", y) if add.pick(False, False, True) else y
    return add("Reshape", sometimes_rounded(add, y, None), np.int64(SHAPE))


def viewed(add, x, other):
    """As torch exports `x.view(len(x), ...)` and `x.expand_as(other)`."""
    if add.pick(False, False, True):
        return add("Expand", x.name, add("Shape", other.name))
    source = add.pick(x, x, other).name
    first = add("Unsqueeze", add("Gather", add("Shape", source), np.int64(0)), np.int64([0]))
    rest = np.int64(add.pick([8, 4, 4], [-1, 4, 4]))
    return add("Reshape", x.name, add("Concat", first, rest, axis=0))


def twins(add, x, _):
    """Each reader gets a QuantizeLinear of its own."""
    y, pair = add("Abs", x.name), add.pair()
    pair = add.pick(pair, list(map(add.constant, pair)))
    branches = (add("LeakyRelu", add.rounded(y, pair), alpha=each) for each in (0.3, 0.7))
    return add("Add", *map(add.rounded, branches))


def scaled(add, x, _):
    """By a constant that a quantizer has met on its way through other nodes."""
    pair = add.pair(0.02)
    factor = add.pick(
        add.values((8, 1, 1), F), add("DequantizeLinear", add.values((8, 1, 1)), *pair)
    )
    for _ in range(add.integers(0, 2)):
        factor = add.rounded(add(add.pick("Identity", "Neg"), factor), add.pick(pair, None))
    return add("Mul", x.name, factor)


def masked(add, x, _):
    return add("Where", add.values(SHAPE, bool), *[x.name, F(-2.7)][:: add.pick(1, -1)])


def excitation(add, x, other):
    pool = add.pick(("GlobalAveragePool", x.name), ("ReduceMean", x.name, np.int64([2, 3])))
    means = add.rounded(add(*pool))
    return add(add.pick("Add", "Mul"), *[means, other.name][:: add.pick(1, -1)])


def concatenation(add, x, other):
    joined = add.rounded(add("Concat", x.name, other.name, axis=1), pair := add.pair())
    return add.rounded(add("Slice", joined, *np.int64([[4], [12], [1]])), pair)


LAYERS = [
    *[convolution] * 3,
    dense,
    excitation,
    concatenation,
    viewed,
    twins,
    scaled,
    masked,
    lambda add, x, other: add(add.pick("Add", "Add", "Mul", "Sub"), x.name, other.name),
    lambda add, x, _: add("Add", x.name, add.weights((8, 1, 1), dtype=add.codes)[0]),
    lambda add, x, _: add(add.pick("Sigmoid", "LeakyRelu", "Softmax", "Tanh", "Identity"), x.name),
    lambda add, x, _: add(
        add.pick("MaxPool", "AveragePool"), x.name, kernel_shape=[3, 3], pads=[1] * 4
    ),
    lambda add, x, _: add("Transpose", x.name, perm=[0, 1, 3, 2]),
]


def random_graph(seed):
    """Its Builder, and its content."""
    # From opset 21 on, ONNX Runtime fails on some of its own rewrites of int8.
    add = Builder(seed, (np.uint8, np.int8)[seed % 2], opset=19)
    pair = add.pair()
    declared = add.pick(None, ("n", *SHAPE[1:]))
    values = [Value(add.rounded(add.input(SHAPE, F, declared=declared), pair), pair)]
    for _ in range(add.integers(1, 4)):
        x = values[-1]
        y, pair = add.pick(*LAYERS)(add, x, add.pick(*values)), add.pick(add.pair(), x.pair)
        if add.pick(False, False, True):
            y = add("Relu", y) if add.pick(True, False) else add("Clip", y, F(0), F(6))
            least = add.codes.type(np.iinfo(add.codes).min)
            pair = add.pick(pair, (F(add.pick(6 / 255, 0.02356, 0.03)), least))
        for times in range(add.pick(0, 1, 1, 1, 1, 1, 1, 2)):
            y = add.rounded(y, pair := add.pair() if times else pair)
        values.append(Value(y, pair))
    proto = add.proto(values[-1].name)
    return add, add.pick(proto, onnx.shape_inference.infer_shapes(proto)).SerializeToString()


def fused(operators):
    """How many of each kind have a quantized form. A Where gives the same codes either way."""
    kinds = ("QLinear", "QGemm", "MatMulInteger")
    return Counter(x for x in operators if x.startswith(kinds) and x != "QLinearWhere")


def products_in_float(optimized):
    """How many a graph has that ONNX Runtime has saved."""
    kinds = Counter(each.op_type for each in onnx.load(optimized).graph.node)
    names = [prefix + x for prefix in ("", "Fused") for x in ("Conv", "Gemm", "MatMul")]
    return sum(kinds[name] for name in (*names, "MatMulNBits"))
