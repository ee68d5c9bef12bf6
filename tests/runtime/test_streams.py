"""The memory-bound operators at the sizes and alignments where their work is shared out anew."""

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_as_reference, assert_same, codes, floats

# Several rows to a team, rows about a segment long, and rows of many segments.
SHAPES = [(700, 64), (333, 100), (9, 511), (9, 768), (6, 4097), (3, 14336), (2, 33001), (1, 70003)]


def shifted(x, elements):
    """On the device, that far from an aligned address."""
    padded = np.concatenate([np.zeros(elements, x.dtype), x.ravel()])
    return clq.to_device(padded)[elements:].reshape(x.shape)


def assert_map(name, x, *arguments, **keywords):
    """With operand and result aligned, misaligned alike and misaligned differently."""
    expected = getattr(clq.reference, name)(x, *arguments, **keywords)
    for x_shift, out_shift in ((0, 0), (3, 3), (1, 6)):
        around = clq.to_device(np.full(expected.size + 40, 77, expected.dtype))
        out = around[out_shift : out_shift + expected.size].reshape(expected.shape)
        getattr(clq, name)(shifted(x, x_shift), *arguments, out=out, **keywords)
        padded = np.pad(expected.ravel(), (out_shift, 40 - out_shift), constant_values=77)
        assert_same(around, padded)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_maps(random, each_context, shape):
    x, q = floats(random, shape), codes(random, shape, np.int8)
    for keywords in ({}, {"axis": 0}, {"axis": 1}, {"axis": 1, "group_size": 32}):
        scale, zero_point = clq.reference.choose_params(x / 2, **keywords)
        assert_map("quantize", x, scale, zero_point, **keywords)
        assert_map("dequantize", q, scale, zero_point, **keywords)
    acc = codes(random, shape, np.int32) >> 12
    for scale in (0.0003, random.random(shape[1]) / 2000):
        assert_map("requantize", acc, clq.Requantize(scale, zero_point=-300, dtype=np.int16))
    assert_map("requantize", acc, clq.Dequantize(0.5, row_scale=random.random(shape[0])))
    assert_same(clq.accumulate_biases(shifted(x, 1), x[0]), x + x[0])


@pytest.mark.parametrize("shape", [(2, 2**19), (42401, 99), (1025, 4097)], ids=str)
def test_large_maps_by_columns(random, each_context, shape):
    x, scale = floats(random, shape), np.float32(random.random(shape[1]) + 0.01)
    scale[5], x[:, 5] = 1e-40, 3e-39
    zero_point = codes(random, shape[1], np.int8)
    q = assert_as_reference("quantize", clq.to_device(x), scale, zero_point, axis=1)
    assert_as_reference("dequantize", q, scale, zero_point, axis=1)
    stage = clq.Requantize(scale * 1.1, zero_point=3)
    assert_as_reference("requantize", codes(random, shape, np.int8).astype(np.int32) * 3, stage)


@pytest.mark.parametrize("rounding", ["double", "double_up"])
@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_scaling_down_rounds_twice(random, dtype, rounding):
    """Powers of two make ties of both roundings."""
    acc = codes(random, 3000, np.int32) >> random.integers(0, 32, 3000, np.int32)
    for shift in range(-31, 1):
        for multiplier in (2**30, 2**31 - 1, random.integers(2**30, 2**31)):
            stage = clq.Requantize(
                multiplier=multiplier, shift=shift, zero_point=200, dtype=dtype, rounding=rounding
            )
            assert_as_reference("requantize", acc, stage)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_rows_amax_is_found_wherever_it_lies(random, each_context, dtype):
    for _, width in SHAPES:
        places = [0, 1, 30, 33, width // 2, 8191, 8192, 8200, 16384, 16390, -9, -2, -1]
        x = random.uniform(-1, 1, (len(places), width)).astype(dtype)
        x[range(len(places)), np.mod(places, width)] = random.choice([-3, 2], len(places))
        for given in (x, shifted(x, 5), x[-1:]):
            assert_same(
                assert_as_reference("quantize_rows", given)[1],
                assert_as_reference("scale_factor", given),
            )


def test_rows_too_long_to_hold(random, each_context):
    assert_as_reference("quantize_rows", floats(random, (1, 4_200_001)))


def test_sums(random, each_context):
    for shape in [*SHAPES, (5000, 16), (4100, 100), (2, 2100, 3), (2050, 4097), (40000, 128)]:
        x = codes(random, shape, np.int8)
        for given in (x, shifted(x, 3)):
            assert_as_reference("row_sums", given)
            assert_as_reference("column_sums", given)
        assert_as_reference("column_sums", x, k=shape[-2] - 1)


@pytest.mark.parametrize("rounding", ["half_even", "half_away", "half_up", "floor", "truncate"])
def test_one_scale_divides_exactly(random, each_context, rounding):
    """On each side of every tie and integer, with scales of all sizes."""
    scale = np.float32([*2 ** random.uniform(-80, 80, 300), 2 - 2**-23, 1, 1e-42])
    near = np.arange(-256, 256, dtype=np.float32) / 2 * scale[:, None]
    odd = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, -1e-45, -0.0] * 2)
    x = np.hstack(
        [
            np.tile(odd, (len(scale), 1)),
            near,
            *np.nextafter(near, [[[np.inf]], [[-np.inf]]], dtype=np.float32),
        ]
    )
    assert_as_reference("quantize", x, scale, 1, axis=0, rounding=rounding)
    if rounding in ("half_even", "floor"):
        amax = 127 * scale[:, None]
        assert_as_reference("quantize_rows", np.clip(x[:, 1:], -amax, amax), rounding=rounding)


def test_results_larger_than_a_cache(random):
    q = np.resize(codes(random, 100003, np.int8), (1100, 4099))
    out = np.empty(q.size + 1, np.float32)[1:].reshape(q.shape)
    scale = np.float32(random.random(4099) + 1)
    assert_same(clq.dequantize(q, scale, axis=1, out=out), q * scale)
    assert_same(clq.dequantize(q, 0.5), q * np.float32(0.5))
