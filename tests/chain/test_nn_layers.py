"""The operators of clquant.nn, and quantize, as layers within a graph's chains."""

from functools import partial

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_same, codes, floats

pytestmark = pytest.mark.parametrize("dtype", ["int8", "uint8"])
MATCHES = ["reference", "xnnpack"]


def another_layer(ops, x):
    ramp = (np.arange(x.shape[-1]) % 9).astype(x.dtype)
    return ops.nn.add(x, ramp, a_scale=1, b_scale=1, out_scale=1)


def check(step, *xs):
    """Runs the step where it ends a chain, and where another layer reads its result."""

    def ends(ops, x, *others):
        return step(ops, another_layer(ops, x), *others)

    def leads(ops, *operands):
        return another_layer(ops, step(ops, *operands))

    for network in [leads] if xs[0].dtype.kind == "f" else [ends, leads]:
        graph = clq.capture(partial(network, clq), *xs)
        assert [node.label for node in graph.nodes] == ["chain"]
        assert_same(graph(*xs), network(clq.reference, *xs))


def coding(random, dtype, *names):
    scales = {f"{name}_scale": random.uniform(0.02, 0.05) for name in names}
    return scales | {f"{name}_zero_point": int(codes(random, (), dtype)) for name in names}


def clamp_for(dtype):
    return int(np.iinfo(dtype).min) + 9, int(np.iinfo(dtype).max) - 7


@pytest.mark.parametrize("name", ["add", "sub", "mul"])
def test_broadcasts(random, dtype, name):
    for channels in 3, 40, 300:
        whole = (2, 5, 9, channels)
        others = [whole, (2, 1, 1, channels), (channels,), (9, channels), (2, 5, 9, 1), (1,)]
        for number, other in enumerate(others):
            options = coding(random, dtype, "a", "b", "out")
            options |= {"match": random.choice(MATCHES), "clamp": clamp_for(dtype)}
            order = -1 if (number + channels) % 2 else 1

            def step(ops, *pair, options=options, order=order):
                return getattr(ops.nn, name)(*pair[::order], **options)

            check(step, codes(random, whole, dtype), codes(random, other, dtype))


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_concatenation(random, dtype, axis):
    for sizes in (1, 1), (64, 128), (70, 3, 33):
        xs = [codes(random, np.insert([2, 31, 29], axis, size), dtype) for size in sizes]

        def step(ops, x, *others):
            x = ops.nn.max_pool2d(x, 1)  # a chain takes only four operands from outside
            views = [x[:, ::-1], x] * (3 * (len(others) - 1))  # which make nine parts in all
            return ops.nn.concatenate([*others, x, *views], axis)

        check(step, *xs)
        check(step, *(x[:1] for x in xs))


@pytest.mark.parametrize("table_type", ["int8", "uint8"])
def test_a_table(random, dtype, table_type):
    table = codes(random, 256, table_type)
    check(lambda ops, x: ops.nn.lookup(x, table), codes(random, (3, 41, 53), dtype))


@pytest.mark.parametrize("name", ["average_pool2d", "max_pool2d"])
def test_pools(random, dtype, name):
    for channels in 1, 16, 64, 70, 200:
        size = random.integers(1, 6, 2)
        options = {"stride": tuple(random.integers(1, 4, 2)), "clamp": clamp_for(dtype)}
        options |= {"size": tuple(size), "padding": random.choice(["same", "valid"])}
        x = codes(random, (2, *(size + random.integers(0, 9, 2)), channels), dtype)
        check(lambda ops, x, options=options: getattr(ops.nn, name)(x, **options), x)


@pytest.mark.parametrize("match", MATCHES)
def test_means(random, dtype, match):
    for axis, channels in [((1, 2), 8), ((1, 2), 130), (1, 3), (2, 64)]:
        options = coding(random, dtype, "x", "out") | {"axis": axis, "match": match}
        x = codes(random, (2, 7, 5, channels), dtype)
        check(lambda ops, x, options=options: ops.nn.mean(x, **options), x)


@pytest.mark.parametrize("match", MATCHES)
def test_softmax(random, dtype, match):
    for shape in (3, 2), (2, 5, 12), (1, 1001):
        x = codes(random, shape, dtype)
        check(lambda ops, x: ops.nn.softmax(x, x_scale=0.06, match=match), x)


@pytest.mark.parametrize("rounding", ["half_even", "half_away"])
def test_quantize(random, dtype, rounding):
    x = floats(random, (2, 37, 41))
    x[0, 0] = np.arange(-20, 21) / 8
    x[1, -1, -4:] = np.nan, np.inf, -np.inf, 3e38
    options = {"zero_point": 99, "dtype": dtype, "rounding": rounding}
    check(lambda ops, x: ops.quantize(x, 0.25, **options), x)
