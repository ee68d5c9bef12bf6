"""The sums of x86 without VNNI, which match="onnxruntime_avx2" asks for."""

import clquant as clq
import numpy as np
import pytest
from clquant._ops.accumulator import SATURATING_PAIRS

from tests.support import assert_as_reference, assert_same, codes
from tests.support.onnx_node import run_node, skip_unless_it_saturates

STAGE = clq.Requantize(np.float32(1 / 2000), zero_point=120, dtype=np.uint8, rounding="half_even")
ONE, STEP = np.float32(1), np.float32(2000)
OPTIONS = {"accumulator": SATURATING_PAIRS, "output": STAGE}


def test_the_zero_points_come_after_the_pairs():
    a, b = np.uint8([[255, 255, 3]]), np.int8([[127], [127], [1]])
    sums = clq.reference.matmul(a, b, a_zero_point=128, accumulator=SATURATING_PAIRS)
    assert sums.item() == 32767 + 3 - 128 * 255


def test_products(each_context, random):
    cases = []
    for rows, depth, columns, b_zero in [(1, 7, 3, 0), (33, 257, 19, 3), (7, 1100, 70, 0)]:
        a, b = codes(random, (rows, depth), np.uint8), codes(random, (depth, columns), np.int8)
        a[0, :2], b[:2, 0] = 255, 127
        zero_points = {"a_zero_point": 131, "b_zero_point": b_zero}
        ours = clq.matmul(a, clq.pack(b) if b_zero else b, **zero_points, **OPTIONS)
        assert_same(ours, clq.reference.matmul(a, b, **zero_points, **OPTIONS))
        assert (ours != clq.reference.matmul(a, b, **zero_points, output=STAGE)).any()
        cases.append((ours, [a, ONE, np.uint8(131), b, ONE, np.int8(b_zero), STEP, np.uint8(120)]))
    skip_unless_it_saturates()
    for ours, inputs in cases:
        assert_same(ours, run_node("QLinearMatMul", inputs, constants=range(1, 8)))


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "taps", "w_zero"),
    [(3, 64, 1, 3, 0), (16, 16, 1, 3, 0), (5, 7, 1, 1, 0), (6, 12, 6, 3, 0), (16, 8, 2, 3, 5)],
)
def test_convolutions(each_context, random, channels, filters, groups, taps, w_zero):
    x = codes(random, (2, channels, 7, 6), np.uint8)
    w = codes(random, (filters, channels // groups, taps, taps), np.int8)
    bias = random.integers(-9999, 9999, filters, np.int32)
    options = {"padding": taps // 2, "groups": groups, "layout": "nchw", "bias": bias, **OPTIONS}
    options |= {"x_zero_point": 231, "w_zero_point": w_zero}
    assert_as_reference("conv2d", x, w, **options)
    skip_unless_it_saturates()
    inputs = [x, ONE, np.uint8(231), w, ONE, np.int8(w_zero), STEP, np.uint8(120), bias]
    theirs = run_node("QLinearConv", inputs, range(1, 9), group=groups, pads=[taps // 2] * 4)
    assert_same(clq.conv2d(x, w, **options), theirs)
