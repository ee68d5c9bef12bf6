import clquant as clq
import numpy as np
import pytest

from tests.support import (
    BFLOAT16,
    FLOATS,
    any_bits,
    any_layout,
    assert_as_reference,
    assert_same,
    codes,
    floats,
)

ROUNDINGS = {
    "half_even": [-2, -2, 0, 0, 0, 1, 2, 2],
    "half_away": [-3, -2, -1, 0, 1, 1, 2, 3],
    "half_up": [-2, -1, 0, 0, 1, 1, 2, 3],
    "floor": [-3, -2, -1, -1, 0, 0, 1, 2],
    "truncate": [-2, -1, 0, 0, 0, 0, 1, 2],
}
SHAPES = [(1, 1), (7, 13), (300, 3), (2, 3, 64), (3, 40000), (5, 0), (0, 5), (33,)]


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_quantize_roundings(random, each_context, rounding):
    x = [-2.5, -1.5, -0.5, -0.25, 0.5, 0.75, 1.5, 2.5]
    assert assert_as_reference("quantize", x, 1, rounding=rounding).tolist() == ROUNDINGS[rounding]
    # On each side of every tie and every integer, where a division that is one bit off shows.
    scale = np.float32(10 ** random.uniform(-6, 6, 60))
    near = np.arange(-260, 260, dtype=np.float32)[:, None] / 2 * scale
    x = np.stack(
        [
            near,
            np.nextafter(near, np.inf),
            np.nextafter(near, -np.inf),
            any_bits(random, near.shape),
        ]
    )
    assert_as_reference("quantize", x, scale, 1, axis=-1, rounding=rounding)


@pytest.mark.parametrize(
    ("real", "code"), [("float16", "uint8"), (BFLOAT16, "int16"), ("float16", "uint16")]
)
def test_quantize_every_16_bit_float(real, code):
    x = np.arange(2**16, dtype=np.uint16).view(real)
    assert_as_reference("quantize", x, 0.37, 11, dtype=code)


def test_bits_and_clamp_narrow_the_range():
    x = [-1e9, 1e9]
    assert assert_as_reference("quantize", x, 1, bits=4).tolist() == [-8, 7]
    assert assert_as_reference("quantize", x, 1, bits=3, dtype=np.uint8).tolist() == [0, 7]
    assert assert_as_reference("quantize", x, 1, bits=4, clamp=(-3, 100)).tolist() == [-3, 7]


def test_float64_is_rounded_to_float32_first(random, each_context):
    singles = any_bits(random, 4000)
    with np.errstate(all="ignore"):
        ties = (singles.astype(np.float64) + np.nextafter(singles, np.inf)) / 2
    x = np.concatenate(
        [any_bits(random, 4000, np.float64), ties, np.nextafter(ties, 0), ties * 1e-30]
    )
    assert_as_reference("scale_factor", any_layout(random, x[:, None]))


def channel_cases(random):
    for shape in [(6, 70), (70, 6), (3, 50, 4), (900, 3, 2), (2, 3, 300), (40,), (0, 4), (1, 1)]:
        for axis in (None, *range(-1, len(shape) - 1)):
            for group_size in (None,) if axis is None else (None, 1, 3, 32, 1000):
                yield floats(random, shape), {"axis": axis, "group_size": group_size}


@pytest.mark.parametrize("symmetric", [False, True])
def test_choose_quantize_and_dequantize_agree_on_channels(random, each_context, symmetric):
    for x, keywords in channel_cases(random):
        bits = random.choice([2, 4, 8])
        chosen = assert_as_reference(
            "choose_params", any_layout(random, x), bits=bits, symmetric=symmetric, **keywords
        )
        parameters = [any_layout(random, each) for each in chosen]
        q = assert_as_reference(
            "quantize", any_layout(random, x), *parameters, bits=bits, **keywords
        )
        back = assert_as_reference("dequantize", q, *parameters, **keywords)
        # Half a step for the code, and half for the zero point's own rounding at the range's ends.
        assert np.all(
            np.abs(np.asarray(back) - x) <= np.max(np.asarray(chosen[0]), initial=0) * (1 + 2**-10)
        )


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("bits", range(2, 9))
@pytest.mark.parametrize("symmetric", [False, True])
def test_every_width_uses_its_range_and_no_more(random, dtype, bits, symmetric):
    x = random.uniform(-1, 1, (5, 45)).astype(np.float32)
    x[:, :2] = -1, 1
    low = -(2 ** (bits - 1)) if dtype == "int8" else 0
    for channels in ({}, {"axis": 0}, {"axis": 1, "group_size": 8}):
        keywords = {"dtype": dtype, "bits": bits, **channels}
        chosen = assert_as_reference("choose_params", x, symmetric=symmetric, **keywords)
        q = assert_as_reference("quantize", x, *chosen, **keywords)
        if symmetric:
            assert (q.min(), q.max()) == (low + 1, low + 2**bits - 1)
            assert np.all(chosen[1] == low + 2 ** (bits - 1))
        beyond = assert_as_reference("quantize", x * 4, *chosen, **keywords)
        assert (beyond.min(), beyond.max()) == (low, low + 2**bits - 1)
        assert np.max(chosen[0]) == np.float32(2) / np.float32(2**bits - 1 - symmetric)
        back = assert_as_reference("dequantize", q, *chosen, **channels)
        assert np.abs(back - x).max() <= np.max(chosen[0]) / 2 + 2**-22


def test_groups_by_hand():
    x = np.float32([[1, -127, 254, 2, 381]])
    scale, zero_point = clq.choose_params(x, symmetric=True, dtype=np.uint8, axis=1, group_size=2)
    assert (scale.tolist(), zero_point.tolist()) == ([[1, 2, 3]], [[128] * 3])
    q = clq.quantize(x, scale, zero_point, dtype=np.uint8, axis=1, group_size=2)
    assert q.tolist() == [[129, 1, 255, 129, 255]]


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_choose_params_on_lopsided_data(random, dtype):
    rows = np.float32([[0, 0], [1, 2], [-1, -2], [1e-45, 0], [-1e-38, 3e38], [-0.0, 0]])
    scale, _ = assert_as_reference("choose_params", rows, dtype=dtype, axis=0)
    assert scale[0] == scale[3] == 1
    assert_as_reference("choose_params", floats(random, 300001, np.float16), dtype=dtype)


@pytest.mark.parametrize("ops", [clq, clq.reference])
@pytest.mark.parametrize("x", [[1, np.nan], [-np.inf, 1], [1e300], [3e38, -3e38]])
def test_choose_params_refuses_host_data_that_is_not_finite(ops, x):
    with pytest.raises(ValueError, match="finite"):
        ops.choose_params(x)


def test_choose_params_passes_a_fault_in_device_data_on():
    scale, _ = clq.choose_params(clq.to_device(np.float32([[1, np.nan], [1, 255]])), axis=0)
    assert_same(scale, np.float32([np.nan, 1]))


@pytest.mark.parametrize(
    ("code", "real"), list(zip(["int32", "uint16", "uint8"], FLOATS, strict=True)), ids=str
)
def test_dequantize_extremes(random, each_context, code, real):
    q, scale = codes(random, (200, 90), code), np.abs(any_bits(random, 90))
    scale[:45] = 2 ** random.uniform(-30, 3, 45)
    assert_as_reference("dequantize", q, scale, codes(random, 90, code), dtype=real, axis=1)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_row_scales_and_codes(random, each_context, dtype):
    for shape in SHAPES:
        x = any_layout(random, floats(random, shape, dtype))
        assert_same(
            assert_as_reference("quantize_rows", x)[1], assert_as_reference("scale_factor", x)
        )
    x = any_bits(random, (5000, 2), dtype)
    assert_same(assert_as_reference("quantize_rows", x)[1], assert_as_reference("scale_factor", x))


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_quantize_rows_roundings(rounding):
    x = [127, -2.5, -1.5, -0.5, -0.25, 0.5, 0.75, 1.5, 2.5]
    assert (
        assert_as_reference("quantize_rows", x, rounding=rounding)[0][1:].tolist()
        == ROUNDINGS[rounding]
    )


@pytest.mark.parametrize("fault", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_fault_anywhere_in_a_row_becomes_its_scale(each_context, fault):
    x = np.where(np.eye(70, dtype=bool), np.float32(fault), np.float32(1))
    q, scales = assert_as_reference("quantize_rows", x)
    assert not q.any()
    assert_same(scales, np.full(70, abs(fault), np.float32))


def test_quantize_bias_rounds_as_float64_does(random):
    scale = 10 ** random.uniform(-12, 3, 3000)
    ties = (codes(random, 3000, np.int32) // random.choice([2, 2**20], 3000) + 0.5) * scale
    for bias in (ties, np.nextafter(ties, 0), np.float32(ties), 0.0, 5e-324):
        assert_as_reference("quantize_bias", bias, any_layout(random, scale))
    assert_as_reference(
        "quantize_bias", clq.to_device(np.float32([[1], [-7]])), clq.to_device(np.float32([0.1, 2]))
    )
    assert clq.quantize_bias([2**31 - 1, -(2**31) - 0.5], 1).tolist() == [2**31 - 1, -(2**31)]
    for bias in (2**31 - 0.5, -(2**31) - 1, np.inf, 1e300):
        with pytest.raises(OverflowError):
            clq.quantize_bias(bias, 1)


def test_quantize_multiplier(random):
    ties = (random.integers(2**30, 2**31, 500) + 0.5) * 2.0 ** random.integers(-70, -2, 500)
    assert_as_reference(
        "quantize_multiplier", np.concatenate([ties, 2 ** random.uniform(-40, 29, 500)])
    )
    assert_as_reference("quantize_multiplier", clq.to_device(np.float32(ties)))
    known = {
        0: (0, 0),
        1: (2**30, 1),
        1 - 2**-33: (2**30, 1),
        2**-32: (2**30, -31),
        2**-33: (0, 0),
        5e-324: (0, 0),
        2**30 - 0.5: (2**31 - 1, 30),
    }
    for scale, expected in known.items():
        assert (
            clq.quantize_multiplier(scale) == clq.reference.quantize_multiplier(scale) == expected
        )
    for scale in (2**30 - 0.25, -1.0, np.nan, np.inf):
        for given in (scale, clq.to_device(scale)):
            with pytest.raises(ValueError, match="shift"):
                clq.quantize_multiplier(given)
