import clquant as clq
import numpy as np
import pytest

from tests.support import any_layout, assert_as_reference, codes, swapped_matrices

SHAPES = [
    (1, 1),
    (5, 17),
    (300, 3),
    (3, 2, 64),
    (2, 70001),
    (2, 1500, 33),
    (3, 0),
    (0, 3),
    (2, 0, 3),
    (70, 1100),
]


def cases(random, dtype, axis):
    for shape in SHAPES:
        x = codes(random, shape, dtype)
        yield x, {}
        yield swapped_matrices(x), {"k": shape[axis] // 2}
        yield any_layout(random, x), {"k": random.integers(shape[axis] + 1), "scalar": -7}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_row_sums(random, sums_variant, dtype):
    for x, keywords in cases(random, dtype, -1):
        assert_as_reference("row_sums", x, variant=sums_variant, **keywords)
    assert clq.row_sums(np.full(1000, 127, dtype), variant=sums_variant) == 127000


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_column_sums(random, each_context, dtype):
    for x, keywords in cases(random, dtype, -2):
        assert_as_reference("column_sums", x, **keywords)


@pytest.mark.parametrize("ops", [clq, clq.reference])
def test_sums_that_do_not_fit_raise(ops):
    longest = 2**31 // 255
    a = np.full((1, longest + 1), 255, np.uint8)
    out = np.full(1, 7, np.int32)
    for sums, x in ((ops.row_sums, a), (ops.column_sums, a.T)):
        assert sums(x, k=longest).tolist() == [255 * longest]
        assert sums(x, scalar=0).tolist() == [0]
        assert sums(np.int8([[-128]]), scalar=2**24).tolist() == [-(2**31)]
        for keywords in ({}, {"k": 1, "scalar": 2**24}, {"scalar": -(2**31)}):
            with pytest.raises(OverflowError, match="int32"):
                sums(x, out=out, **keywords)
    assert out.tolist() == [7]


@pytest.mark.large
def test_inputs_of_more_than_two_to_the_31_elements():
    a = np.zeros((2**16 + 1, 2**15), np.int8)
    a[0, 0], a[-1, -1] = 3, -5
    resident = clq.to_device(a)
    assert clq.row_sums(resident).numpy()[[0, 1, -1]].tolist() == [3, 0, -5]
    assert clq.column_sums(resident).numpy()[[0, 1, -1]].tolist() == [3, 0, -5]
    assert clq.row_sums(resident.reshape(-1)).numpy() == -2
