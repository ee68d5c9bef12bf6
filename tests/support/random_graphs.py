"""Random networks of clquant's operators, and the check that a graph gives their calls' bits.

A network draws its layers from its seed as it goes, and its draws depend only on shapes. So it is
the same function for traced arrays as for real ones."""

import copy

import clquant as clq
import numpy as np
from clquant import nn
from clquant._graph import Executable, Tracer

from tests.support import STAGE_ROUNDINGS, any_layout, assert_same, codes


class Network:
    """Each layer takes `[N, H, W, C]` codes and gives others. Unless it is `varied`, it keeps to
    one type and one rounding, since each needs programs of its own."""

    def __init__(self, seed, varied):
        self.random, self.varied, self.made = np.random.default_rng(seed), varied, []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def vary(self, *choices):
        return self.pick(*choices) if self.varied else choices[0]

    def code(self, x):
        return int(codes(self.random, (), x.dtype))

    def terms(self, x, columns, depth):
        middle = 128 * (x.dtype == np.uint8)
        stage = clq.Requantize(
            self.random.uniform(0.5, 1.5, columns) / (90 * depth**0.5),
            zero_point=middle + int(self.random.integers(-20, 20)),
            dtype=x.dtype,
            rounding=self.vary("half_even", *STAGE_ROUNDINGS),
            clamp=self.pick(None, (middle - 90, middle + 100)),
        )
        return {"bias": self.random.integers(-999, 999, columns), "output": stage}

    def convolved(self, x, size, filters, groups=1, **geometry):
        w = codes(self.random, (filters, *size, x.shape[3] // groups), self.vary(np.int8, x.dtype))
        options = {"padding": "same", "x_zero_point": self.code(x), **geometry}
        options["w_zero_point"] = self.vary(0, 0, self.code(w))
        return clq.conv2d(x, w, groups=groups, **options, **self.terms(x, filters, w[0].size))

    def dense(self, x):
        size = self.pick((1, 1), (1, 1), (3, 3), (2, 3))
        return self.convolved(x, size, self.pick(3, 8, 16, 24), stride=self.pick(1, 1, 2))

    def depthwise(self, x):
        size = self.vary((3, 3), (5, 5), (1, 2))
        return self.convolved(x, size, x.shape[3], x.shape[3], stride=self.pick(1, 2))

    def padded(self, x):
        """With the zero point, which a convolution can take over, or with another value."""
        zero_point = self.code(x)
        value = self.pick(zero_point, zero_point, self.code(x))
        wide = nn.pad(x, [(0, 0), (1, 1), (self.pick(0, 1), 2), (0, 0)], value)
        self.made += [wide] * self.pick(0, 0, 1)
        groups = self.pick(1, x.shape[3])
        return self.convolved(
            wide, (3, 3), x.shape[3], groups, padding="valid", x_zero_point=zero_point
        )

    def channels_first(self, x):
        w = codes(self.random, (8, x.shape[1], 1, 1), np.int8)
        return clq.conv2d(x, w, layout="nchw", **self.terms(x, 8, x.shape[1]))

    def staged_apart(self, x):
        w = codes(self.random, (8, 1, 1, x.shape[3]), np.int8)
        terms = self.terms(x, 8, x.shape[3])
        return clq.requantize(clq.conv2d(x, w, bias=terms["bias"]), terms["output"])

    def combined(self, a, b):
        zero_points = {f"{name}_zero_point": self.code(a) // 2 for name in ("a", "b", "out")}
        op, match = self.vary(nn.add, nn.sub, nn.mul), self.vary("xnnpack", "reference")
        return op(a, b, a_scale=0.03, b_scale=0.02, out_scale=0.04, match=match, **zero_points)

    def residual(self, x):
        branch = self.convolved(x, self.pick((1, 1), (3, 3)), x.shape[3])
        self.made += [branch] * self.pick(0, 0, 0, 1)
        return self.combined(*self.pick((x, branch), (branch, x)))

    def skip(self, x):
        return self.combined(x, self.pick(*(each for each in self.made if each.shape == x.shape)))

    def broadcast(self, x):
        return self.combined(x, self.pick(x[:, :1, :1], codes(self.random, x.shape[3], x.dtype)))

    def table(self, x):
        return nn.lookup(x, codes(self.random, 256, x.dtype))

    def gated(self, x):
        return self.combined(x, self.table(x))

    def softmax(self, x):
        return nn.softmax(x, x_scale=0.05, match=self.vary("xnnpack", "reference"))

    def through_floats(self, x):
        values = clq.dequantize(x, 0.1, self.code(x))
        return clq.quantize(values, 0.13, self.code(x), dtype=x.dtype)

    def pooled(self, x):
        padding = self.pick("same", "valid")
        if padding == "valid":
            value = self.pick(np.iinfo(x.dtype).min, self.code(x))
            x = nn.pad(x, [(0, 0), (1, 0), (1, 1), (0, 0)], value)
        return self.vary(nn.max_pool2d, nn.average_pool2d)(x, 2, stride=1, padding=padding)

    def mean(self, x):
        return nn.mean(x, axis=(1, 2), keepdims=True, match=self.vary("xnnpack", "reference"))

    def product(self, x):
        b = codes(self.random, (x.shape[3], self.pick(x.shape[3], 5)), np.int8)
        rows = x.reshape(-1, x.shape[3])
        y = clq.matmul(rows, b, a_zero_point=self.code(x), **self.terms(x, b.shape[1], len(b)))
        return y.reshape(*x.shape[:3], -1)

    def transposed(self, x):
        return nn.transpose(x, self.pick((0, 2, 1, 3), (0, 2, 3, 1), (0, 3, 1, 2)))

    def viewed(self, x):
        return self.pick(x[:, ::-1], x[:, :, ::2], x[-1:], x[..., x.shape[3] // 2 :])

    def reshaped(self, x):
        return x.reshape(x.shape[0], x.shape[2], x.shape[1], -1)

    def joined(self, x):
        return nn.concatenate([x, self.table(x)], self.pick(0, 2, 3))

    def assigned(self, x):
        changed = copy.deepcopy(x)
        changed[:, :1] = self.pick(x[:, -1:], self.code(x))
        return changed

    LAYERS = (
        *(dense, dense, depthwise, depthwise, padded, residual, residual, skip, broadcast, table),
        *(table, pooled, mean, product, transposed, viewed, reshaped, joined, assigned),
        *(channels_first, staged_apart, gated, softmax, through_floats),
    )

    def __call__(self, *inputs, layers):
        self.made += inputs
        for _ in range(layers):
            x = self.pick(*self.made[-1:] * 3 * len(self.made), *self.made)
            self.made.append(self.pick(*self.LAYERS)(self, x))
        return [self.made[-1], *(self.pick(*self.made) for _ in range(self.pick(0, 0, 1, 3)))]


def check(seed, varied=False, largest=9, layers=10, runs=2):
    """Gives the labels of the nodes after the fusion that all devices have."""
    random = np.random.default_rng([seed, 1])
    dtype = np.uint8 if varied and seed % 3 == 0 else np.int8
    sides = random.integers(1, largest, 2, endpoint=True)
    shape = (random.integers(1, 4), *sides, random.choice([1, 3, 8, 16]))
    tracer, count = Tracer(), random.integers(1, 3)
    traced = [tracer.input(clq.Spec(shape, dtype)) for _ in range(count)]
    recording = tracer.finish(Network(seed, varied)(*traced, layers=layers))
    graphs = [Executable(recording, clq.current_context(), fuse=each) for each in (False, True)]
    for layout in (lambda _, x: x, *[any_layout] * (runs - 1)):
        inputs = [codes(random, shape, dtype) for _ in range(count)]
        expected = tuple(Network(seed, varied)(*map(clq.to_device, inputs), layers=layers))
        for graph in graphs:
            try:
                assert_same(graph([layout(random, x) for x in inputs]), expected)
            except AssertionError as error:
                raise AssertionError(seed, [node.label for node in graph.nodes]) from error
    return recording.labels()
