"""Means, sums and linear layers that ONNX Runtime leaves in float have its order of sums."""

import numpy as np
import pytest
from clquant.onnx import load

from tests.support.onnx_builder import Builder, assert_as_onnx_runtime
from tests.support.onnx_cases import floats

F = np.float32
PIXELS = np.int64([2, 3])


def open_batch(add, shape, dtype=F):
    return add.input(shape, dtype, declared=("n", *shape[1:]))


def assert_exact(add, *outputs):
    model = assert_as_onnx_runtime(add.content(*outputs), add.feeds)
    assert all(each.exact for each in model.outputs)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((8, 7, 7), [2, 3]),
        ((5, 7, 7), [2, 3]),  # the images start at different places in a vector
        ((6, 2, 7), [3, 2]),
        ((9, 3), [2]),
        ((23, 6), [1]),
        ((4, 23, 6), [2]),
        ((5, 37), [0, 2]),
        ((5, 37), [0, 1, 2]),
        ((11, 3, 5), [1, 3]),
        ((300, 3), [0, 1]),
    ],
)
def test_each_pattern_of_axes(count, shape, axes):
    add = Builder(opset=19)
    x = add("DequantizeLinear", open_batch(add, (count, *shape), np.uint8), *add.pair())
    assert_exact(add, *(add(each, x, np.int64(axes)) for each in ("ReduceMean", "ReduceSum")))


def squeezed_and_excited(add, count):
    """The first means, and the block's result. Many means are ties, whose codes show the order."""
    pair, shape = add.pair(), (256, 1, 1, 1)

    def copied(x):
        weights = add("DequantizeLinear", np.ones(shape, np.int8), F(1), np.int8(0))
        return add.rounded(add("Conv", x, weights, group=shape[0]), pair)

    x = copied(add.rounded(open_batch(add, (count, shape[0], 5, 2)), pair))
    x = add.rounded(add("HardSwish", x), pair)
    means = add("ReduceMean", x, PIXELS)
    return means, copied(add.rounded(add("Add", x, copied(add.rounded(means, pair))), pair))


@pytest.mark.parametrize("count", [1, 2])
def test_the_means_of_a_squeeze_and_excitation_block(count):
    """A session has the channels last at the first mean, and first at the second."""
    add = Builder(opset=19)
    _, y = squeezed_and_excited(add, count)
    assert_exact(add, add("ReduceMean", y, PIXELS))


def test_a_mean_of_channels_that_may_be_last_is_not_exact():
    add = Builder(opset=19)
    assert not load(add.content(*squeezed_and_excited(add, 2))).outputs[0].exact


UNSURE = {
    "a caller's array": lambda add: (floats(add, [1]), add("Flatten", add.input((2, 9, 5), F))),
    "a transpose": lambda add: [add("Transpose", add("Abs", floats(add, (9, 30))), perm=[1, 0])],
    "a variance": lambda add: [add("Pow", floats(add, (2, 30)), F(2))],
}


@pytest.mark.parametrize("name", UNSURE)
def test_a_mean_whose_order_is_not_sure_is_not_exact(name):
    add = Builder(opset=19)
    *others, x = UNSURE[name](add)
    assert not load(add.content(add("ReduceMean", x, np.int64([1])), *others)).outputs[0].exact


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize(("depth", "columns"), [(20, 8), (300, 132), (1100, 12)])
def test_a_linear_layer(each_context, rows, depth, columns):
    add = Builder(opset=19)
    x = add("Abs", add("DequantizeLinear", open_batch(add, (rows, depth), np.uint8), *add.pair()))
    weights, _ = add.weights((columns, depth), 0)
    assert_exact(add, add("Gemm", x, weights, add.values(columns, F), transB=1))
