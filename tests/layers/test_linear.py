import clquant as clq
import numpy as np
import pytest

from tests.support import (
    FLOATS,
    LAYOUTS,
    any_bits,
    any_layout,
    assert_as_reference,
    assert_same,
    codes,
    floats,
)


def hybrid_by_the_book(x, weights, weight_scale, bias, match):
    """The runtimes' steps, one float32 operation at a time."""
    result = np.empty((len(x), len(weights)), np.float32)
    for row, out in zip(x, result, strict=True):
        greatest = np.abs(row).max()
        scale = greatest / np.float32(127)
        if match == "one":
            q = [round(float(value / scale)) for value in row]
        else:
            steps = row * (np.float32(127) / greatest)
            q = [int(float(step) + np.copysign(0.5, float(step))) for step in steps]
        sums = weights.astype(np.int64) @ np.clip(q, -127, 127)
        out[:] = sums.astype(np.float32) * (scale * weight_scale) + bias
    return result


@pytest.mark.parametrize("match", ["one", "tflite"])
@pytest.mark.parametrize("outputs", [1, 3, 40])  # upstream changes its order of steps below four
def test_hybrid_layer_follows_the_runtimes(random, each_context, match, outputs):
    x = np.float32(random.integers(-254, 255, (30, 45)) * random.random((30, 1)))
    arguments = codes(random, (outputs, 45), np.int8), np.float32(0.0123), floats(random, outputs)
    result = assert_as_reference("fully_connected_hybrid", x, *arguments, match=match)
    assert_same(result, hybrid_by_the_book(x, *arguments, match))


@pytest.mark.parametrize("match", ["one", "tflite"])
def test_hybrid_layer_on_odd_rows(random, match):
    weights, bias = codes(random, (5, 3), np.int8), floats(random, 5)
    x = any_bits(random, (4, 200, 3))
    x[0, :4] = [[0, 0, 0], [1, np.nan, 1], [1e-45, 0, 0], [1e-38, 0, -1e-39]]
    scales = random.random(5)
    result = assert_as_reference(
        "fully_connected_hybrid", x, clq.pack(weights.T), scales, bias, match=match
    )
    assert_same(result[0, 0], bias)
    assert np.isnan(result[0, 1]).all()
    assert_as_reference(
        "fully_connected_hybrid",
        any_layout(random, x),
        any_layout(random, weights),
        0.5,
        match=match,
    )


@pytest.mark.epilogue
def test_linear_on_every_variant(random, variant):
    weight, bias = floats(random, (270, 100)), floats(random, 270)
    layer, reference = clq.Linear(weight, bias, variant=variant), clq.reference.Linear(weight, bias)
    assert layer.variant == variant
    assert_same(
        (layer.codes, layer.scales, layer.zero_points),
        (reference.codes, reference.scales, reference.zero_points),
    )
    for shape in [(100,), (1, 100), (2, 77, 100), (0, 100)]:
        x = floats(random, shape)
        assert_same(layer(x), reference(x))


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype(np.float64)], ids=str)
def test_linear_returns_the_type_and_place_of_its_input(random, dtype):
    weight, x = floats(random, (20, 33), dtype), floats(random, (6, 33), dtype)
    x[0] *= dtype.type(2.0**-14) ** 2 if dtype.itemsize < 8 else 1e-40
    layer, expected = clq.Linear(clq.to_device(weight)), clq.reference.Linear(weight)(x)
    assert expected.dtype == dtype
    for layout in LAYOUTS:
        given = layout(x)
        assert type(layer(given)) is type(given)
        assert_same(layer(given), expected)


@pytest.mark.parametrize(
    "options", [{"symmetric": False}, {"input_scale": 0.01}, {"activation": "relu"}], ids=str
)
def test_linear_options(random, options):
    weight, x = random.standard_normal((20, 33)) + 0.5, random.standard_normal((6, 33), np.float32)
    result = clq.Linear(weight, **options)(x)
    assert_same(result, clq.reference.Linear(weight, **options)(x))
    assert not np.array_equal(result, clq.Linear(weight)(x))


def test_linear_is_within_its_rounding_error_of_float(random):
    weight, bias, x = floats(random, (50, 200)), floats(random, 50), floats(random, (9, 200))
    layer = clq.Linear(weight, bias)
    exact = x.astype(np.float64) @ weight.T + bias
    # Each code is off by half a step at most; float32 adds a few units in the last place.
    x_error, weight_error = clq.scale_factor(x)[:, None] / 2, layer.scales.T / 2
    bound = x_error * np.abs(weight).sum(1) + weight_error * (np.abs(x) + x_error).sum(
        1, keepdims=True
    )
    assert np.all(np.abs(layer(x) - exact) <= bound + 2**-21 * (np.abs(exact) + np.abs(bias)))


def test_linear_keeps_its_own_copies(random):
    weight, bias, x = floats(random, (4, 8)), clq.to_device(floats(random, 4)), floats(random, 8)
    layer = clq.Linear(weight, bias)
    before = layer(x)
    weight[...] = bias[...] = 0
    assert_same(layer(x), before)


def test_linear_with_no_inputs_gives_its_bias():
    assert clq.Linear(np.zeros((2, 0)), [1, 2])(np.zeros((1, 0), np.float32)).tolist() == [[1, 2]]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_accumulate_biases_in_place(random, each_context, dtype):
    for shape in [(70,), (3, 5, 17), (2, 20000), (0, 4)]:
        values, biases = any_bits(random, shape, dtype), any_bits(random, shape[-1], dtype)
        expected = clq.reference.accumulate_biases(values.copy(), biases)
        with np.errstate(all="ignore"):
            assert_same(expected, values + biases)
        for layout in LAYOUTS:
            accum = layout(values.copy())
            if isinstance(accum, clq.Array) or accum.flags.writeable:
                assert clq.accumulate_biases(accum, any_layout(random, biases)) is accum
                assert_same(accum, expected)


@pytest.mark.parametrize("place", [np.array, clq.to_device])
def test_biases_may_be_a_row_of_accum(random, place):
    values = floats(random, (300, 40))
    accum = place(values)
    clq.accumulate_biases(accum, accum[0])
    assert_same(accum, values + values[0])
