"""Hopper's convolution with its filters in shared memory."""

import math

import clquant as clq
import numpy as np
import pytest

from tests.support import SIGN_PAIRS, assert_same, codes

KERNEL = "conv/wgmma_resident.cl"
PIXELS_IN_A_WAVE = 40000  # a tile for each warpgroup of any Hopper


@pytest.fixture(autouse=True)
def _hopper():
    if "nvidia_wgmma" not in clq.current_context().device.features:
        pytest.skip("only Hopper runs this kernel")


def layer(random, size, w_shape, types=("uint8", "int8"), relu=False, waves=1, **geometry):
    """Three images, the index of a batch of them that fills the device, w and the options."""
    filters, depth = w_shape[0], math.prod(w_shape[1:])
    limits = np.iinfo(types[0])
    stage = clq.Requantize(
        np.float32(random.uniform(2, 20, filters) / 1000 / depth**0.5),
        zero_point=limits.min + (0 if relu else 121),
        dtype=types[0],
        rounding="half_even",
        clamp=(limits.min + (0 if relu else 7), limits.max - 3),
    )
    options = {"x_zero_point": int(codes(random, (), types[0])), "output": stage, **geometry}
    options["bias"] = random.integers(-9999, 9999, filters)
    x, w = codes(random, (3, *size, w_shape[3]), types[0]), codes(random, w_shape, types[1])
    pixels = math.prod(clq.validate(clq.conv2d, x, w, **options).shape[1:3])
    count = waves * PIXELS_IN_A_WAVE // pixels + 1
    return x, random.integers(0, 3, count), w, options


def check(x, batch, w, options, arranged=np.asarray):
    plan = clq.configure(clq.conv2d, arranged(x[batch]), w, **options)
    assert plan.launches[-1].kernel == KERNEL
    assert_same(plan.run().numpy(), clq.reference.conv2d(x, w, **options)[batch])


@pytest.mark.parametrize(
    ("channels", "filters", "waves"), [(64, 64, 23), (64, 272, 1), (96, 80, 3), (256, 1024, 1)]
)
def test_filters_of_one_tap(random, channels, filters, waves):
    shape = filters, 1, 1, channels
    check(*layer(random, (5, 7), shape, waves=waves))
    check(*layer(random, (9, 8), shape, stride=(2, 3), padding=((1, 0), (0, 2))))


@pytest.mark.parametrize(
    "shape", [(64, 3, 3, 64), (128, 3, 3, 128), (80, 2, 3, 32), (64, 3, 2, 16)]
)
def test_borders_of_any_width(random, shape):
    check(*layer(random, (28, 28), shape, waves=11, padding=1))
    for padding in ("valid", ((2, 0), (0, 3)), ((0, 5), (4, 1))):
        check(*layer(random, (9, 11), shape, padding=padding))
    check(*layer(random, (9, 11), shape, padding="same", dilation=(2, 3)))


@pytest.mark.parametrize(
    ("shape", "stride"), [((64, 7, 7, 3), 2), ((96, 8, 9, 1), (4, 3)), ((64, 3, 3, 8), 1)]
)
def test_first_layers_are_folded_by_their_strides(random, shape, stride):
    case = layer(
        random, (45, 38), shape, relu=True, waves=2, stride=stride, padding=((3, 2), (1, 3))
    )
    check(*case)
    check(*case, arranged=lambda x: clq.to_device(x.T.copy()).T)


@pytest.mark.parametrize("types", SIGN_PAIRS, ids="-".join)
def test_signs(random, types):
    check(*layer(random, (6, 5), (64, 3, 3, 64), types, relu=types[0] == types[1], padding=1))


def test_a_window(random):
    x, batch, w, options = layer(random, (16, 16), (64, 3, 3, 64), waves=3, padding=1)
    window = np.s_[:, 3:14, 2:16]
    found = clq.configure(clq.conv2d, x[batch], w, **options).run(window).numpy()
    assert_same(found[window], clq.reference.conv2d(x, w, **options)[batch][window])


@pytest.mark.parametrize(
    ("dtype", "taps", "match", "clamp", "order"),
    [
        ("uint8", 1, "onnxruntime", None, 1),
        ("int8", 1, "onnxruntime", (-100, 90), -1),
        ("int8", 3, "onnxruntime", None, 1),
        ("uint8", 1, "xnnpack", None, 1),
    ],
)
def test_post_ops(random, dtype, taps, match, clamp, order):
    shape, table = (80, taps, taps, 64), codes(random, 256, dtype)
    x, batch, w, options = layer(random, (7, 6), shape, (dtype, "int8"), waves=2, padding="same")
    residual = codes(random, (3, 7, 6, 80), dtype)
    adding = {"a_scale": 0.1, "b_scale": 0.7, "out_scale": 0.6, "a_zero_point": 5, "clamp": clamp}

    def network(ops, x, residual):
        total = ops.nn.add(*(ops.conv2d(x, w, **options), residual)[::order], **adding, match=match)
        return ops.nn.lookup(total, table) if clamp else total

    graph = clq.capture(lambda *arrays: network(clq, *arrays), x[batch], residual[batch])
    assert [each.kernel for each in graph.launches] == [KERNEL]
    assert_same(graph(x[batch], residual[batch]), network(clq.reference, x, residual)[batch])
