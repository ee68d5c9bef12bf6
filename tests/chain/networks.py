"""Small networks, written over `ops` so that the reference computes them too."""

import clquant as clq
import numpy as np

from tests.support import codes

CODINGS = {"a_scale": 0.03, "b_scale": 0.02, "out_scale": 0.04, "match": "xnnpack"}


def _constants(shape, dtype):
    random = np.random.default_rng(shape)
    scale = np.float32(0.012 / np.sqrt(np.prod(shape[1:])))
    stage = clq.Requantize(scale, zero_point=5, dtype=dtype, rounding="half_even")
    bias = random.integers(-999, 999, shape[0])
    return codes(random, shape, np.int8), {"bias": bias, "output": stage}


def conv(ops, x, filters, side=1, dtype=np.int8, **options):
    w, terms = _constants((filters, side, side, x.shape[3]), dtype)
    return ops.conv2d(x, w, padding="same", x_zero_point=5, **terms, **options)


def depthwise(ops, x, side):
    w, terms = _constants((x.shape[3], side, side, 1), np.int8)
    return ops.conv2d(x, w, groups=len(w), padding="same", x_zero_point=5, **terms)


def dense(ops, x, columns):
    w, terms = _constants((columns, x.shape[-1]), np.int8)
    return ops.matmul(x, w.T, a_zero_point=5, **terms)


def residual_network(ops, x):
    x = conv(ops, conv(ops, x, 8, 3, stride=2), 24)
    for _ in range(2):
        x = ops.nn.add(x, conv(ops, conv(ops, x, 80, 3), 24), **CODINGS)
    x = conv(ops, conv(ops, x, 4, dtype=np.uint8), 2, stride=3)
    return dense(ops, x.reshape(len(x), -1), 10)


def every_kind(ops, x):
    """From floats through each kind of layer, with sizes that leave all edges ragged."""
    x = conv(ops, ops.quantize(x, 0.02, 5), 13, 3)
    y = ops.nn.max_pool2d(ops.nn.add(x, depthwise(ops, x, 5), **CODINGS), 2)
    y = ops.nn.concatenate([y, ops.nn.add(y, y[:, :1, :1], **CODINGS), y[..., :3]], 3)
    y = conv(ops, y, 37)
    return ops.nn.softmax(ops.nn.mean(y, axis=(1, 2)), x_scale=0.05)
