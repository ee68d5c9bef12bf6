"""Short checks of a variant, for test_emulated_variants.py to run in a process of their own."""

import clquant as clq
import numpy as np

from tests.support import SIGN_PAIRS, any_layout, assert_as_reference, assert_same, codes


def ragged_products(random, name, types):
    for m, k, n in [(1, 1, 1), (131, 70, 5), (6, 270, 133), (3, 48, 2), (2, 0, 3)]:
        a, b = codes(random, (m, k), types[0]), codes(random, (k, n), types[1])
        assert_as_reference("matmul", any_layout(random, a), any_layout(random, b), variant=name)


def extreme_products(name, types):
    a, b = (
        np.array([[np.iinfo(each).min] * 64, [np.iinfo(each).max] * 64], each) for each in types
    )
    assert_as_reference("matmul", a, b.T, variant=name)


def batches_with_a_stage(random, name):
    a, b = codes(random, (2, 1, 19, 100), np.uint8), codes(random, (2, 100, 37), np.int8)
    result = assert_as_reference(
        "matmul",
        a,
        clq.pack(b, variant=name),
        a_zero_point=codes(random, (2, 2, 19), np.uint8),
        b_zero_point=codes(random, 37, np.int8),
        bias=codes(random, 37, np.int16),
        output=clq.Requantize(10 ** random.uniform(-4, -3, 37), zero_point=-3),
        variant=name,
    )
    assert len(np.unique(result)) > 100


def a_sum_that_wraps(name):
    a = np.full((1, 33026), 255, np.uint8)
    wrapped = clq.matmul(a, a.T, accumulator=clq.Accumulator(32, "wrap"), variant=name)
    assert_same(wrapped, np.int32([[255 * 255 * 33026 - 2**32]]))


def matmul(random, name):
    for types in SIGN_PAIRS:
        ragged_products(random, name, types)
        extreme_products(name, types)
    batches_with_a_stage(random, name)
    if name != "amd_sdot4":  # too slow for its tile; test_foreign_builds.py looks for clamping
        a_sum_that_wraps(name)


def reduce(random, name):
    for dtype in ("int8", "uint8"):
        for shape in [(1, 1), (300, 3), (3, 2, 64), (2, 20001)]:
            assert_as_reference("row_sums", codes(random, shape, dtype), variant=name)
