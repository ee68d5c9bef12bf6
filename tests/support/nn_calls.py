"""Small calls of every operator in clquant.nn, for example_calls.py."""

import numpy as np
from clquant import nn

from tests.support import codes, floats


def nn_calls(random):
    x, other = codes(random, (2, 6, 5, 19), np.int8), codes(random, (6, 1, 19), np.int8)
    source = {"x": x, "x_scale": 0.03, "x_zero_point": -5}
    target = {"out_scale": 0.05, "out_zero_point": 7}
    pair = {"a": x, "b": other, "a_scale": 0.03, "b_scale": 0.02, "b_zero_point": 9, **target}
    yield nn.add, {**pair, "clamp": (-90, 100)}
    yield nn.sub, {**pair, "b": other[:, :, :1], "match": "xnnpack"}
    yield nn.mul, pair
    yield nn.average_pool2d, {"x": x, "size": 3, "stride": (2, 1), "padding": "same"}
    yield nn.max_pool2d, {"x": x, "size": (2, 3), "stride": 1, "padding": ((1, 0), (2, 1))}
    yield nn.mean, {**source, "axis": (1, 2), **target}
    yield nn.mean, {**source, "axis": (0, 2), "keepdims": True, "match": "xnnpack"}
    yield nn.softmax, {"x": x[0], "x_scale": 0.05}
    yield nn.softmax, {"x": x[0, 0], "x_scale": 0.05, "match": "xnnpack"}
    yield nn.lookup, {"x": other, "table": codes(random, 256, np.uint8)}
    yield nn.activate, {**source, "activation": "hard_swish", **target}
    yield nn.logistic, source
    yield nn.tanh, source
    yield nn.rescale, {**source, **target, "dtype": np.uint8}
    yield nn.pad, {"x": other, "widths": [(4, 5), (0, 2), (1, 0)], "value": -5}
    yield nn.transpose, {"x": x, "axes": (0, 3, 1, 2)}
    yield nn.concatenate, {"arrays": [floats(random, (size, 4)) for size in (3, 1, 0, 5)]}
    yield nn.concatenate, {"arrays": [x[0], other], "axis": 1, "x_scales": [0.03, 0.1], **target}
