"""`cast` against ml_dtypes and its reference, and float codes in `quantize` and `dequantize`."""

import clquant as clq
import numpy as np
import pytest
from clquant._base._dtypes import BYTE_FLOATS, SMALL_FLOATS
from clquant._formats._elements import ELEMENTS
from clquant._formats._fields import ROUNDINGS

from tests.support import BFLOAT16, any_bits, assert_as_reference, assert_same, floats

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in cast:RuntimeWarning")
ALL_16_BITS = np.arange(2**16, dtype=np.uint16)


def boundaries(name):
    """Each value, each midpoint and the one beyond the last, with the floats on either side."""
    values = np.abs(ELEMENTS[name].values())
    values = np.unique(values[np.isfinite(values)]).astype(np.float64)
    values = np.append(values, [2 * values[-1] - values[-2], 2 * values[-1], np.inf])
    points = np.concatenate([[0], values, (values[1:] + values[:-1]) / 2]).astype(np.float32)
    near = (points.view(np.int32) + np.int32([[-1], [0], [1]])).view(np.float32).ravel()
    return np.concatenate([near, -near])


@pytest.mark.parametrize("name", BYTE_FLOATS)
def test_without_saturation_it_equals_ml_dtypes(random, name):
    if np.float32([1.25 * 2.0**-127]).astype(name).view(np.uint8) == 1:
        pytest.skip("ml_dtypes before 0.7 does not round subnormals to the nearest E8M0")
    singles = np.concatenate([boundaries(name), any_bits(random, 5000)])
    for x in (ALL_16_BITS.view(np.float16), ALL_16_BITS.view(BFLOAT16), singles):
        expected = x.astype(np.float32).astype(name)
        assert_same(clq.cast(x, name, saturate=False), expected)
        assert_same(clq.reference.cast(x, name, saturate=False), expected)


@pytest.mark.parametrize("name", BYTE_FLOATS)
def test_every_code_widens_as_in_ml_dtypes(name):
    codes = np.arange(2 ** ELEMENTS[name].bits, dtype=np.uint8).view(name)
    for dtype in (np.float32, BFLOAT16, np.float16):
        assert_same(clq.cast(codes, dtype), codes.astype(np.float32).astype(dtype))
    assert_as_reference("cast", codes, "float8_e5m2")


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_saturation_is_a_clamp(name):
    x, largest = boundaries(name), ELEMENTS[name].largest
    assert_same(assert_as_reference("cast", x, name), np.clip(x, -largest, largest).astype(name))


def test_e8m0_saturates_at_both_ends():
    x = np.float32([0, -0.0, 1e-45, 3e38, np.inf, -1, np.nan])
    codes = assert_as_reference("cast", x, "float8_e8m0fnu")
    assert codes.view(np.uint8).tolist() == [0, 0, 0, 254, 254, 255, 255]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("name", [*BYTE_FLOATS, "float16", "bfloat16"])
def test_every_rounding(random, name, rounding):
    seed = 2**63 - 1 if rounding == "stochastic" else None
    x = np.concatenate([boundaries(name if name in ELEMENTS else "e7m0"), any_bits(random, 3001)])
    for saturate in (False, True):
        assert_as_reference("cast", x, name, rounding=rounding, seed=seed, saturate=saturate)


def test_the_roundings_by_example():
    x = [-2.5, -2.25, 2.5, 2.75, -1e-30]
    expected = {
        "half_even": [-2, -2, 2, 3, 0],
        "half_away": [-3, -2, 3, 3, 0],
        "half_up": [-2, -2, 3, 3, 0],
        "floor": [-3, -3, 2, 2, -0.5],
        "truncate": [-2, -2, 2, 2, 0],
    }
    assert {
        each: clq.cast(x, "float4_e2m1fn", rounding=each).tolist() for each in expected
    } == expected


def test_stochastic_rounding_has_no_bias_and_follows_its_seed():
    count, x = 2**16, np.full(2**16, -4.5, np.float32)
    first, again, other = (
        clq.cast(x, "float4_e2m1fn", rounding="stochastic", seed=seed).astype(np.float64)
        for seed in (1, 1, 2)
    )
    assert set(first) == {-4, -6}
    deviation = 2 * np.sqrt(0.25 * 0.75 / count)
    assert abs(first.mean() + 4.5) < 5 * deviation
    assert_same(first, again)
    for shift in range(-2, 3):
        assert abs(np.corrcoef(first, np.roll(other, shift))[0, 1]) < 5 / np.sqrt(count)


@pytest.mark.parametrize(
    ("sharing", "shape"),
    [({}, ()), ({"axis": 1}, 7), ({"axis": 2}, 37), ({"axis": 2, "group_size": 8}, (3, 7, 5))],
)
def test_quantize_and_dequantize_take_float_codes(each_context, random, sharing, shape):
    x, scale = floats(random, (3, 7, 37)), random.uniform(1e-4, 0.1, shape)
    x.flat[:4] = np.nan, -np.nan, np.inf, -0.0
    for name, saturate in (
        ("float8_e4m3fn", True),
        ("float8_e5m2", False),
        ("float4_e2m1fn", True),
    ):
        codes = assert_as_reference("quantize", x, scale, dtype=name, saturate=saturate, **sharing)
        assert_as_reference("dequantize", codes, scale, **sharing)


def test_float_codes_by_column_in_a_large_matrix(random):
    x, scale = floats(random, (1030, 1024)), random.uniform(1e-3, 0.1, 1024)
    codes = assert_as_reference("quantize", x, scale, dtype="float8_e4m3fn", axis=1)
    assert_as_reference("dequantize", codes, scale, axis=1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: clq.cast([1.0], np.int8), TypeError, "dtype must be float32"),
        (lambda: clq.cast(np.int8([1]), "float8_e5m2"), TypeError, "x must be float32"),
        (lambda: clq.cast([1.0], "float16", rounding="up"), ValueError, "or 'stochastic'"),
        (lambda: clq.cast([1.0], "float16", rounding="stochastic"), ValueError, "needs a seed"),
        (lambda: clq.quantize([1.0], 1, 1, dtype="float8_e5m2"), ValueError, "must be 0"),
        (lambda: clq.quantize([1.0], 1, dtype="float8_e5m2", bits=4), ValueError, "for integer"),
        (lambda: clq.quantize([1.0], 1, saturate=False), ValueError, "is for float codes"),
        (lambda: clq.dequantize(np.ones(1, "float8_e5m2"), 1, 2), ValueError, "must be 0"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
