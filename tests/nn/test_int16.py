"""`clquant.nn` on int16 codes, against the reference. tests/tflite compares it with LiteRT."""

import clquant as clq
import numpy as np
import pytest
from clquant import nn

from tests.support import any_layout, assert_same, codes

MATCHES = ["reference", "xnnpack"]
EVERY_CODE = np.arange(-(2**15), 2**15).astype(np.int16)
X = np.ones((1, 2, 2, 1), np.int16)


def check(name, *operands, **options):
    observed = getattr(nn, name)(*operands, **options)
    assert_same(observed, getattr(clq.reference.nn, name)(*operands, **options))
    return observed


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("name", ["add", "sub", "mul"])
def test_binary(random, name, match):
    for shape in [(40, 501), (501,), (40, 1), ()]:
        a, b = (any_layout(random, codes(random, each, np.int16)) for each in ((40, 501), shape))
        a_scale, b_scale = 2 ** random.uniform(-20, 0, 2)
        out_scale = a_scale * b_scale * 20000 if name == "mul" else 1.3 * max(a_scale, b_scale)
        scales = {"a_scale": a_scale, "b_scale": b_scale, "out_scale": out_scale}
        check(name, a, b, **scales, clamp=(-32000, 32767), match=match)


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize(
    "name", ["abs", "gelu", "gelu_tanh", "leaky_relu", "relu", "relu6", "logistic", "tanh"]
)
def test_every_code_of_an_activation(random, name, match):
    for scale in (2**-12, 2**-11, *2 ** random.uniform(-15, -8, 2)):
        if name in ("logistic", "tanh"):
            check(name, EVERY_CODE, x_scale=scale, match=match)
        else:
            check("activate", EVERY_CODE, name, x_scale=scale, out_scale=scale * 0.9, match=match)


@pytest.mark.parametrize("source", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("target", ["int8", "int16", "int32"])
def test_tables_of_every_width(random, source, target):
    x = any_layout(random, codes(random, (7, 300), source))
    check("lookup", x, codes(random, 256**x.dtype.itemsize, target))
    zero_points = {"x_zero_point": 3, "out_zero_point": -5}
    check("rescale", x, x_scale=0.25, out_scale=0.5, dtype=target, match="xnnpack", **zero_points)


def test_pools_means_and_softmax(random):
    x = any_layout(random, codes(random, (2, 9, 8, 20), np.int16))
    for name in ("average_pool2d", "max_pool2d"):
        check(name, x, (3, 2), stride=2, padding="same", clamp=(-30000, 32767))
    for axis in (-1, (1, 2), (0, 2), None):
        check("mean", x, axis, x_scale=1, out_scale=0.7)
    for shape in ((3, 1), (50, 12), (2, 3000)):
        check("softmax", codes(random, shape, np.int16), x_scale=1e-4, beta=1.3)


def test_sums_beyond_int32():
    assert check("mean", np.full(2**17, -32768, np.int16)) == -32768
    assert (
        check("average_pool2d", np.full((1, 255, 257, 1), -32768, np.int16), (255, 257)) == -32768
    )
    assert not check("softmax", np.zeros(2**17, np.int16), x_scale=1).any()


def test_a_graph_keeps_the_bits(random):
    """A swish becomes one table. Nothing of 16 bits joins an 8-bit product, or an 8-bit table."""
    x, w = codes(random, (30, 20), np.int8), codes(random, (20, 24), np.int8)
    scales = {"a_scale": 2**-12, "b_scale": 2**-15, "out_scale": 2**-12}

    def network(ops, x):
        narrow = ops.matmul(x, w, output=clq.Requantize(0.002))
        wide = ops.nn.rescale(narrow, x_scale=2**-4, out_scale=2**-12, dtype=np.int16)
        wide = ops.nn.add(
            ops.matmul(x, w, output=clq.Requantize(0.5, dtype=np.int16)), wide, **scales
        )
        swish = ops.nn.mul(wide, ops.nn.logistic(wide, x_scale=2**-12), **scales)
        return ops.nn.rescale(swish, x_scale=1, out_scale=256, dtype=np.int8)

    graph = clq.capture(lambda x: network(clq, x), x)
    assert_same(graph(x), network(clq.reference, x))
    assert len(graph.nodes) == 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.add(X, X, a_scale=1, b_scale=1, out_scale=1, b_zero_point=1), "zero point 0"),
        (lambda: nn.mean(X, match="onnxruntime"), "is for 8-bit codes"),
        (lambda: nn.activate(X, "elu", x_scale=1, out_scale=1), "take only abs.*nn.lookup"),
        (lambda: nn.tanh(X, x_scale=1, out_scale=2.0**-7), "scale 1/32768"),
        (lambda: nn.softmax(X, x_scale=1, out_scale=2.0**-16), "scale 1/32768"),
        (lambda: nn.lookup(X, np.zeros(256, np.int16)), r"shape \(65536,\)"),
        (lambda: nn.average_pool2d(X, 256, padding="same"), "65535 pixels"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
