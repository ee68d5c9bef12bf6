"""The width that suffices for any input, and bad arguments to all that concerns accumulators."""

import clquant as clq
import numpy as np
import pytest
from clquant import Accumulator

from tests.accumulator.test_accumulator import PAIRS, any_bias
from tests.support import any_layout, assert_as_reference, assert_same, codes

both = pytest.mark.parametrize("ops", [clq, clq.reference], ids=["device", "reference"])


def worst_inputs(centred_columns, input_range):
    """`[2, N, K]`: for each column, the rows that drive its sum furthest up and down."""
    low, high = input_range
    return np.stack([np.where(sign * centred_columns > 0, high, low) for sign in (1, -1)])


@pytest.mark.parametrize(
    ("dtype", "input_range", "zero"),
    [
        ("uint8", (0, 255), 0),
        ("uint8", (0, 15), 6),
        ("int8", (-127, 127), 0),
        ("int8", (-128, 9), 9),
    ],
)
def test_the_width_suffices_and_one_bit_less_overflows(random, dtype, input_range, zero):
    b = codes(random, (45, 12), np.int8) >> np.arange(12, dtype=np.int8) % 5
    zero_points, bias = codes(random, 12, np.int8) // 16, any_bias(random, 12)
    inputs = {"input_range": input_range, "input_zero_point": zero}
    widths = assert_as_reference(
        "accumulator_bits", clq.matmul, b, weight_zero_point=zero_points, bias=bias, **inputs
    )
    worst = worst_inputs((b.astype(int) - zero_points).T, input_range).reshape(24, 45)
    others = random.integers(*input_range, (40, 45), endpoint=True)
    a = np.concatenate([worst, others]).astype(dtype)
    terms = {"a_zero_point": zero, "b_zero_point": zero_points, "bias": bias}
    for bits in range(widths.min() - 1, widths.max() + 1):
        for overflow in ("wrap", "saturate"):
            rule = Accumulator(bits, overflow)
            counts = clq.count_overflows(clq.matmul, a, b, accumulator=rule, **terms)
            assert_same(counts.any(axis=0), widths > bits)


@pytest.mark.parametrize(("layout", "groups"), [("nhwc", 1), ("nchw", 1), ("nhwc", 6)])
def test_the_width_of_each_filter_is_tight(random, layout, groups):
    w = codes(random, (6, 3, 2, 5), np.int8) >> np.arange(6, dtype=np.int8).reshape(6, 1, 1, 1)
    x = np.tile(worst_inputs(w, (0, 255)).reshape(12, 3, 2, 5), groups).astype(np.uint8)
    if layout == "nchw":
        x, w = np.moveaxis(x, 3, 1), np.moveaxis(w, 3, 1)
    widths = assert_as_reference("accumulator_bits", clq.conv2d, clq.pack(w), input_range=(0, 255))
    for bits in range(widths.min() - 1, widths.max() + 1):
        terms = {"layout": layout, "groups": groups, "accumulator": Accumulator(bits, "saturate")}
        counts = clq.count_overflows(clq.conv2d, x, w, **terms)
        assert_same(counts.reshape(12, 6).any(axis=0), widths > bits)


@both
def test_widths_at_the_ends_of_a_range(ops):
    b, one = np.int8([[127, -128, 0, 0, -1]] * 2), {"input_range": (0, 1)}
    assert ops.accumulator_bits("matmul", b[:1], **one).tolist() == [8, 8, 1, 1, 1]
    widths = ops.accumulator_bits("matmul", b[:1], bias=[1, -1, 1, -(2**31), -1], **one)
    assert widths.tolist() == [9, 9, 2, 32, 2]
    assert ops.accumulator_bits("matmul", b[:0], bias=255, **one).tolist() == [9] * 5
    deep = np.full((70000, 1), 255, np.uint8)
    assert ops.accumulator_bits("matmul", deep, input_range=(0, 255)).tolist() == [34]


def test_widths_of_weights_in_any_form(random, each_context):
    for shape in [(1, 1), (1500, 3), (2, 19, 21), (2, 3, 5, 4), (4, 0)] * 2:
        dtype = random.choice(["int8", "uint8"])
        b = codes(random, shape, dtype)
        assert_as_reference(
            "accumulator_bits",
            clq.matmul,
            clq.pack(b, variant="portable") if random.integers(2) else any_layout(random, b),
            input_range=(-8, 7),
            weight_zero_point=codes(random, (*shape[:-2], shape[-1]), dtype),
        )


A, B = np.ones((2, 3), np.uint8), np.ones((3, 4), np.int8)
BYTES = {"input_range": (0, 255)}


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda ops: Accumulator(7), ValueError, "bits must be from 8 to 64, not 7"),
        (lambda ops: Accumulator(65), ValueError, "bits must be from 8 to 64"),
        (lambda ops: Accumulator(16.0), TypeError, "bits must be an integer"),
        (lambda ops: Accumulator(16, "clip"), ValueError, '"wrap" or "saturate"'),
        (lambda ops: Accumulator(block=0), ValueError, "block must be from 1"),
        (lambda ops: Accumulator(block_bits=16), ValueError, "block_bits needs block"),
        (lambda ops: Accumulator(block=2, block_bits=99), ValueError, "block_bits must be from 8"),
        (
            lambda ops: ops.matmul(A, B, accumulator=Accumulator(33), output=clq.Requantize(1)),
            ValueError,
            "33 bits gives int64",
        ),
        (
            lambda ops: ops.conv2d(
                A[None, None], A[None, None], accumulator=Accumulator(64), output=clq.Dequantize(1)
            ),
            ValueError,
            "64 bits gives int64",
        ),
        (lambda ops: ops.count_overflows(A, B), ValueError, "clq.matmul or clq.conv2d"),
        (lambda ops: ops.count_overflows(np.matmul, A, B), ValueError, "clq.matmul or clq.conv2d"),
        (lambda ops: ops.count_overflows("matmul", A, B), TypeError, "needs an accumulator"),
        (lambda ops: ops.count_overflows("matmul", A, A, accumulator=PAIRS), ValueError, r"b\.T"),
        (lambda ops: ops.accumulator_bits("gemm", B, **BYTES), ValueError, "clq.matmul or"),
        (lambda ops: ops.accumulator_bits("matmul", B / 2, **BYTES), TypeError, "int8 or uint8"),
        (lambda ops: ops.accumulator_bits("matmul", B[0], **BYTES), ValueError, "K, N"),
        (lambda ops: ops.accumulator_bits("conv2d", B, **BYTES), ValueError, "KH, KW"),
        (lambda ops: ops.accumulator_bits("matmul", B, bias=[1, 2], **BYTES), ValueError, "column"),
        (lambda ops: ops.accumulator_bits("matmul", B, input_range=8), ValueError, "such as"),
        (lambda ops: ops.accumulator_bits("matmul", B, input_range=(0, 256)), ValueError, "255"),
        (lambda ops: ops.accumulator_bits("matmul", B, input_range=(1, 9)), ValueError, "zero_p"),
    ],
)
@both
def test_refusals(ops, call, error, words):
    with pytest.raises(error, match=words):
        call(ops)
