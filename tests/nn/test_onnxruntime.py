"""match="onnxruntime": the device, the references and ONNX Runtime itself give the same bits.

The device meets the reference first, so that much is checked even without ONNX Runtime.
"""

from fractions import Fraction
from functools import partial

import clquant as clq
import numpy as np
import pytest
from clquant import nn
from clquant.nn import _onnxruntime
from clquant.nn._binary import ordered_add

from tests.graph.test_fusion import FILTERS, STAGE
from tests.nn.test_nn import BYTES, both, every_code
from tests.support import assert_same, codes, floats
from tests.support.onnx_node import run_node

matched = partial(both, match="onnxruntime")


def codings(random, dtype, *names):
    """Keywords, and each one's scale and zero point as inputs of a node. Scales in simple ratios
    put many results within a rounding error of a tie, where the order of the steps shows."""
    unit = random.uniform(0.002, 0.02)
    pairs = [
        (np.float32(unit * random.integers(1, 7) * 2), codes(random, (), dtype)) for _ in names
    ]
    keywords = {}
    for name, (scale, zero_point) in zip(names, pairs, strict=True):
        keywords |= {f"{name}_scale": scale, f"{name}_zero_point": zero_point}
    return keywords, *pairs


def in_floats(name, operands, out, **attributes):
    """A float node between DequantizeLinear and QuantizeLinear."""
    values = [run_node("DequantizeLinear", each) for each in operands]
    return run_node("QuantizeLinear", [run_node(name, values, **attributes), *out])


@pytest.mark.parametrize("op", [nn.add, nn.sub, nn.mul], ids=lambda op: op.__name__)
def test_binary_operators_on_every_pair_of_codes(each_context, random, op):
    cases = []
    for dtype in BYTES * 3:
        column, row = np.meshgrid(every_code(dtype), every_code(dtype), indexing="ij", sparse=True)
        keywords, *pairs = codings(random, dtype, "a", "b", "out")
        for a, b in ((column, row), (row, column), np.broadcast_arrays(column, row)):
            cases.append((matched(op, a, b, **keywords), a, b, *pairs))
    for ours, a, b, of_a, of_b, out in cases:
        if op is nn.sub:
            assert_same(ours, in_floats("Sub", [(a, *of_a), (b, *of_b)], out))
        else:
            assert_same(ours, run_node(f"QLinear{op.__name__.title()}", [a, *of_a, b, *of_b, *out]))


# With these the two orders of a sum differ for many pairs of codes.
UNEVEN = {"a_scale": 0.1, "b_scale": 0.7, "out_scale": 0.6, "a_zero_point": 5, "b_zero_point": 11}


def uneven_pair():
    a, b = np.broadcast_arrays(every_code(np.int8)[:, None], every_code(np.int8))
    differs = matched(nn.add, a, b, **UNEVEN) != matched(nn.add, a[:, :1], b, **UNEVEN)
    return a[differs][0], b[differs][0]


@pytest.mark.parametrize(
    "shapes", [((), ()), ((1,), (1, 1)), ((3, 1), (1, 1)), ((3, 1), (3, 1)), ((2, 1, 1), (3, 1))]
)
def test_which_addend_comes_first_depends_on_the_shapes(shapes):
    scales = [np.float32(UNEVEN[f"{name}_scale"]) for name in ("a", "b", "out")]
    for order in (shapes, shapes[::-1]):
        a, b = (np.full(shape, code) for shape, code in zip(order, uneven_pair(), strict=True))
        inputs = [a, scales[0], np.int8(5), b, scales[1], np.int8(11), scales[2], np.int8(0)]
        assert_same(matched(nn.add, a, b, **UNEVEN), run_node("QLinearAdd", inputs))


def test_an_ordered_sum_never_swaps():
    a, b = uneven_pair()
    ordered = ordered_add(a, np.full(2, b), **UNEVEN, match="onnxruntime")
    assert_same(ordered, matched(nn.add, np.full(2, a), b, **UNEVEN))
    assert (ordered != matched(nn.add, a, np.full(2, b), **UNEVEN)).all()


def test_a_graph_keeps_the_order_of_a_sum(each_context, random):
    """As a residual on either side, and as a layer whose operands change places."""
    add = partial(nn.add, **UNEVEN, match="onnxruntime")
    conv = partial(clq.conv2d, w=FILTERS[1], output=STAGE)

    def network(x, y):
        difference = nn.sub(conv(x), y, **UNEVEN, match="onnxruntime")
        product = nn.mul(y, conv(x), **UNEVEN, out_zero_point=3, match="onnxruntime")
        return add(conv(x), y), add(y, conv(x)), add(y[:, :1, :1], x), difference, product

    x, y = codes(random, (2, 2, 6, 5, 16), np.int8)
    graph = clq.capture(network, x, y)
    labels = [label for node in graph.nodes for label in node.members or [node.label]]
    assert sum("+" in label for label in labels) == 4
    results = graph(x, y)
    assert_same(results, network(x, y))
    swapped = {**UNEVEN, "a_scale": 0.7, "b_scale": 0.1, "a_zero_point": 11, "b_zero_point": 5}
    assert (results[1] != nn.add(conv(x), y, **swapped, match="onnxruntime")).any()


def test_fma_rounds_once(random):
    a, b, c = floats(random, (3, 200))
    # The product is a little over half a step of c, by less than a float64 sum can hold.
    a[0], b[0], c[0] = 8384513 * 2.0**-23, 8392705 * 2.0**-47, 1
    for *each, fused in zip(
        a.tolist(), b.tolist(), c.tolist(), _onnxruntime.fma(a, b, c), strict=True
    ):
        exact = Fraction(each[0]) * Fraction(each[1]) + Fraction(each[2])
        others = np.nextafter(fused, np.float32([-np.inf, np.inf]))
        error = abs(Fraction(float(fused)) - exact)
        assert all(error <= abs(Fraction(other) - exact) for other in others.tolist())


def test_average_pools(each_context, random):
    cases = []
    for dtype, channels in zip(BYTES * 2, (4, 5, 70, 64), strict=True):
        x = codes(random, (2, 7, 6, channels), dtype)
        keywords, *pairs = codings(random, dtype, "x", "out")
        cases.append((matched(nn.mean, x, (1, 2), keepdims=True, **keywords), x, pairs, None))
        for size, stride, padding, counts in [
            ((2, 2), (2, 1), ((0, 0), (0, 0)), False),
            ((3, 4), (1, 2), ((1, 2), (0, 3)), False),
            ((3, 2), (2, 2), ((1, 1), (1, 1)), True),
            ((7, 6), (1, 1), ((0, 0), (0, 0)), True),
            ((7, 6), (3, 3), ((0, 1), (0, 0)), False),
        ]:
            geometry = {"stride": stride, "padding": padding, "count_padding": counts}
            attributes = {"kernel_shape": size, "strides": stride, "count_include_pad": int(counts)}
            attributes["pads"] = np.transpose(padding).ravel().tolist()
            ours = matched(nn.average_pool2d, x, size, **geometry, **keywords)
            cases.append((ours, x, pairs, attributes))
        matched(nn.average_pool2d, x, (7, 6), clamp=(20, 90), **keywords)
    for ours, x, (before, after), attributes in cases:
        name = "QLinearAveragePool" if attributes else "QLinearGlobalAveragePool"
        inputs = [x.transpose(0, 3, 1, 2), *before, *after]
        assert_same(ours.transpose(0, 3, 1, 2), run_node(name, inputs, **attributes or {}))


def test_softmax(each_context, random):
    cases = []
    for dtype, length in zip(BYTES * 3, (1, 2, 3, 10, 37, 1000), strict=True):
        x = codes(random, (3000 // length, length), dtype)
        for out_scale in np.float32([1 / 256, 1 / 255, 0.0013, 3]):
            x_scale = np.float32(10 ** random.uniform(-2.5, 0))
            zero_point = np.array(np.iinfo(dtype).min + random.choice([0, 70]), dtype)
            out = {"out_scale": out_scale, "out_zero_point": zero_point}
            ours = matched(nn.softmax, x, x_scale=x_scale, **out)
            cases.append((ours, [x, x_scale, zero_point, out_scale, zero_point]))
    in_a_chain = partial(nn.softmax, x_scale=0.02, out_scale=0.0001, match="onnxruntime")
    graph = clq.capture(lambda x: in_a_chain(nn.lookup(x, every_code(np.int8))), x)
    assert_same(graph(x), in_a_chain(nn.lookup(x, every_code(np.int8))))
    ties = matched(nn.softmax, np.zeros((1, 2), np.uint8), x_scale=1, out_scale=1 / 5.5)
    assert ties.tolist() == [[2, 2]]
    pytest.importorskip("onnxruntime", "1.32", reason="older ones overflow, and round in float32")
    for ours, inputs in cases:
        assert_same(ours, run_node("QLinearSoftmax", inputs, opset=13, axis=-1))


@pytest.mark.parametrize("dtype", BYTES)
def test_functions_of_one_code(random, dtype):
    x = every_code(dtype)
    for _ in range(3):
        keywords, before, after = codings(random, dtype, "x", "out")
        leaky = matched(nn.activate, x, clq.Activation("leaky_relu", 0.3), **keywords)
        assert_same(leaky, run_node("QLinearLeakyRelu", [x, *before, *after], alpha=0.3))
        logistic = matched(nn.logistic, x, **keywords)
        assert_same(logistic, run_node("QLinearSigmoid", [x, *before, *after]))
        rescaled = matched(nn.rescale, x, **keywords)
        assert_same(rescaled, in_floats("Identity", [(x, *before)], after))
        for name in ("Relu", "Abs", "Sqrt", "Tanh", "HardSwish"):
            ours = matched(nn.activate, x, name.lower().replace("hard", "hard_"), **keywords)
            assert_same(ours, in_floats(name, [(x, *before)], after))


def test_the_float_functions_have_its_last_bits():
    x = np.linspace(-20, 20, 20001, dtype=np.float32)
    assert_same(_onnxruntime.logistic(x), run_node("Sigmoid", [x]))
    assert_same(_onnxruntime.tanh(x), run_node("Tanh", [x]))
    assert_same(_onnxruntime.hard_sigmoid(x), run_node("HardSigmoid", [x]))


@pytest.mark.parametrize("dtype", BYTES)
def test_concatenation(random, dtype):
    x = every_code(dtype)
    _, *pairs, out = codings(random, dtype, "a", "b", "c", "out")
    scales, zero_points = zip(*pairs, out, strict=True)
    after = {"out_scale": out[0], "out_zero_point": out[1]}
    ours = matched(nn.concatenate, [x] * 4, x_scales=scales, x_zero_points=zero_points, **after)
    inputs = [*out, *(each for pair in (*pairs, out) for each in (x, *pair))]
    assert_same(ours, run_node("QLinearConcat", inputs, axis=0))


def test_quantizing(random):
    for x in (floats(random, 999), abs(floats(random, 99)), np.zeros(5, np.float32)):
        scale, zero_point = clq.choose_params(x, dtype=np.uint8)
        ours = clq.quantize(x, scale, zero_point, dtype=np.uint8)
        assert_same(ours, run_node("QuantizeLinear", [x, scale, zero_point]))
        assert_same(ours, run_node("DynamicQuantizeLinear", [x], outputs=3))


def test_what_only_it_can_do_is_refused_for_litert():
    x = np.zeros((1, 2, 2, 1), np.uint8)
    for keywords in ({"out_scale": 2}, {"out_zero_point": 1}, {"count_padding": True}):
        with pytest.raises(ValueError, match=r'LiteRT keeps x.* or match="onnxruntime"'):
            nn.average_pool2d(x, 2, **keywords)
    with pytest.raises(ValueError, match="have the scale 1/256 and the zero point 0"):
        nn.softmax(x, x_scale=1, out_scale=1 / 255)
    with pytest.raises(ValueError, match=r"has no gelu.*nn\.lookup"):
        nn.activate(x, "gelu", x_scale=1, out_scale=1, match="onnxruntime")
