"""Small inputs on which other libraries went wrong, with answers worked out independently.

Each runs on the device and on the reference, so these also anchor the reference.
"""

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_same

TIES = {
    "double": [2, -2, 3, -3, 2, -1],
    "double_up": [2, -1, 3, -2, 2, 0],
    "single": [1, -1, 3, -2, 2, 0],
    "half_even": [1, -2, 2, -2, 2, 0],
    "half_away": [1, -2, 3, -3, 2, -1],
}


@pytest.fixture(params=[clq, clq.reference], ids=["device", "reference"])
def ops(request):
    return request.param


def staged(ops, sums, stage, variant):
    """A stage's results for these sums, which must be the same fused and unfused."""
    ones = np.ones((1, 1), np.uint8), np.ones((1, len(sums)), np.int8)
    fused = ops.matmul(
        *ones, b_zero_point=-1, bias=np.array(sums) - 2, output=stage, variant=variant
    )
    assert_same(ops.requantize(sums, stage), fused[0])
    return fused[0].tolist()


def test_pairs_of_products_do_not_saturate(ops, variant):
    a, b = np.uint8([[255] * 4]), np.int8([[127, -128]] * 4)
    assert ops.matmul(a, b, variant=variant).tolist() == [[129540, -130560]]


def test_zero_points_on_both_sides(ops, variant):
    a, b = np.uint8([[7, 200], [0, 255]]), np.uint8([[3, 9], [250, 1]])
    product = ops.matmul(a, b, a_zero_point=100, b_zero_point=5, variant=variant)
    assert product.tolist() == [[24686, -772], [38175, -1020]]


def test_a_row_count_that_fits_no_tile(ops, variant):
    product = ops.matmul(np.int8([[3, -5, 7]]), np.int8([[2], [4], [-6]]), variant=variant)
    assert product.tolist() == [[-56]]


def test_sums_are_not_made_in_float32(ops, variant):
    a = np.full((1, 1041), 127, np.int8)
    assert ops.matmul(a, a.T, variant=variant).tolist() == [[16790289]]


def test_int32_overflow(ops, variant):
    a = np.full((1, 33026), 255, np.uint8)
    assert ops.matmul(a[:, 1:], a[:, 1:].T, variant=variant).tolist() == [[2147450625]]
    with pytest.raises(OverflowError, match="does not fit int32"):
        ops.matmul(a, a.T, variant=variant)
    wrapped = ops.matmul(a, a.T, accumulator=clq.Accumulator(32, "wrap"), variant=variant)
    assert wrapped.tolist() == [[33026 * 255 * 255 - 2**32]]


@pytest.mark.large
def test_a_result_of_more_than_two_to_the_31_elements(random, variant):
    context = clq.current_context()
    if context.device.kind == "cpu" and (variant == "portable_tiled" or context._simulated_kind):
        pytest.skip("too slow on a CPU, where the other variants test the same indexing")
    a = random.integers(0, 256, (2**16 + 3, 1), np.uint8)
    b = random.integers(-128, 128, (1, 2**15 + 1), np.int8)
    options = {
        "b_zero_point": 1,
        "output": clq.Requantize(np.float32(1 / 300), rounding="half_even"),
    }
    product = clq.matmul(clq.to_device(a), b, variant=variant, **options)
    for rows in (slice(0, 3), slice(-8, None)):
        assert_same(product[rows], clq.reference.matmul(a[rows], b, **options))


@pytest.mark.parametrize("rounding", TIES)
@pytest.mark.epilogue
def test_ties(ops, variant, rounding):
    stage = clq.Requantize(0.25, rounding=rounding)
    assert staged(ops, [5, -6, 10, -10, 6, -2], stage, variant) == TIES[rounding]


def test_precision_of_the_scale_product(ops):
    a, b, c = np.float32([0.1, 0.01, 0.1])
    forms = [float(a) * float(b) / float(c), float(a * b) / float(c), a * b / c]
    expected = [(1374389504, -6), (1374389580, -6), (1374389632, -6)]
    assert [ops.quantize_multiplier(scale) for scale in forms] == expected


@pytest.mark.parametrize("rounding", TIES)
@pytest.mark.epilogue
def test_multipliers_of_one_or_more(ops, variant, rounding):
    for scale, expected in [(1, [2, -8, 90]), (1 - 2**-33, [2, -8, 90]), (2.5, [5, -20, 127])]:
        assert (
            staged(ops, [2, -8, 90], clq.Requantize(scale, rounding=rounding), variant) == expected
        )


@pytest.mark.epilogue
def test_fused_relu6_bounds(ops, variant):
    for scale, expected in [(0.1, [-20, -20, 10, 40, 40]), (0.02, [-20, -20, 10, 80, 127])]:
        stage = clq.Requantize(1, zero_point=-20, clamp=(-20, -20 + round(6 / scale)))
        assert staged(ops, [-50, 0, 30, 100, 1000], stage, variant) == expected


def test_a_bias_too_large_for_int32(ops):
    with pytest.raises(OverflowError, match="does not fit int32"):
        ops.quantize_bias(1.0, 1e-12)


def test_the_zero_point_is_added_after_rounding(ops, each_context):
    assert ops.quantize([0.25, 0.75, 1.25, -0.25, -0.75], 0.5, 3).tolist() == [3, 5, 5, 3, 1]


def test_division_is_not_a_reciprocal(ops, each_context):
    assert ops.quantize(45.5, 7) == 6


def test_floats_out_of_range(ops, each_context):
    x = [np.inf, -np.inf, 3e9, -3e9, -133, np.nan]
    assert ops.quantize(x, 1, 5).tolist() == [127, -128, 127, -128, -128, 5]


def test_a_zero_row_and_a_negative_row(ops, each_context):
    codes, scales = ops.quantize_rows([[0, 0, 0], [-254, -6, -100]])
    assert (codes.tolist(), scales.tolist()) == ([[0, 0, 0], [-127, -3, -50]], [0, 2])


@pytest.mark.parametrize("width", [1, 13, 17, 1025, 70001])
def test_the_tail_of_a_row_sets_the_scale(ops, each_context, width):
    x = np.ones((1, width), np.float32)
    x[0, -1] = 254
    assert ops.scale_factor(x).tolist() == ops.quantize_rows(x)[1].tolist() == [2]


def test_empty_shapes(ops, variant):
    def product(m, k, n):
        a, b = np.zeros((m, k), np.uint8), np.zeros((k, n), np.int8)
        options = {"a_zero_point": 3, "b_zero_point": 4, "bias": np.arange(n), "variant": variant}
        assert_same(ops.matmul(a, ops.pack(b), **options), ops.matmul(a, b, **options))
        return ops.matmul(a, b, **options)

    assert product(0, 5, 3).shape == (0, 3)
    assert product(2, 5, 0).shape == (2, 0)
    assert product(2, 0, 3).tolist() == [[0, 1, 2]] * 2


def test_rounding_in_the_hybrid_layer(ops, variant):
    arguments = [[127, 62.5, -0.5]], np.int8([[1, 2, 4]]), 0.5
    assert ops.fully_connected_hybrid(*arguments, variant=variant).tolist() == [[125.5]]
    assert ops.fully_connected_hybrid(*arguments, match="tflite", variant=variant).tolist() == [
        [124.5]
    ]


def test_negative_strides(ops, random, variant):
    a = random.integers(-128, 128, (5, 14), np.int8)[::-1, ::2]
    expected = a.astype(np.int32) @ a.T.astype(np.int32)
    assert_same(ops.matmul(a, a.T, variant=variant), expected)


def test_beta_0_does_not_read_c(ops):
    assert ops.gemm([[1, 2]], [[3], [4]], [[np.nan]], beta=0).tolist() == [[11]]


def test_an_uneven_border(ops):
    x = np.arange(20, dtype=np.int16).reshape(4, 5)
    expected = np.pad(x[1:, 2:-1], ((1, 0), (2, 1)), "edge")
    assert_same(ops.fill_border(x, (1, 1, 0, 2), "replicate"), expected)
