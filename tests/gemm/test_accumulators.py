"""TensorCore and "exact", against the reference and against answers worked out by other means."""

import pickle
from fractions import Fraction

import clquant as clq
import numpy as np
import pytest

from tests.support import any_layout, simulated
from tests.support.float_products import (
    DATA,
    E2M3,
    E4M3,
    E5M2,
    FP4,
    INSTRUCTIONS,
    assert_as_rule,
    assert_same_bits,
    extreme,
    finite,
    normal,
)

H100 = clq.TensorCore("h100")
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*encountered in:RuntimeWarning")


@pytest.mark.parametrize(("chip", "instruction", "a_type", "b_type"), INSTRUCTIONS)
def test_every_instruction_on_every_kind_of_value(random, chip, instruction, a_type, b_type):
    for data in DATA:
        a, b = data(random, (21, 150), a_type), data(random, (35, 150), b_type).T
        start = extreme(random, (21, 35), "float32")
        for interval, initial in ((None, None), (None, start), (64, start)):
            core = clq.TensorCore(chip, instruction=instruction, promote_every=interval)
            assert_as_rule(a, b, accumulator=core, initial=initial, dtype="float32")


@pytest.mark.parametrize("rounding", ["toward_zero", "half_even"])
def test_units_of_ones_own(random, rounding):
    sizes = [(1, 1, 1), (256, 40, 23), (256, 24, 23), (16, 28, 23), (3, 29, 10), (1, 23, 23)]
    sizes += zip(*(random.integers(1, most, 6) for most in (40, 41, 24)), strict=True)
    for terms, fraction_bits, result_bits in sizes:
        core = clq.TensorCore(
            terms=terms, fraction_bits=fraction_bits, result_bits=result_bits, rounding=rounding
        )
        for data, types in zip(DATA, [("bfloat16",) * 2, ("float16", E4M3)] * 3, strict=False):
            a, b = data(random, (5, 270), types[0]), data(random, (18, 270), types[1]).T
            assert_as_rule(a, b, accumulator=core, dtype="float32")


def test_a_unit_with_a_chips_numbers_is_that_chip(random):
    a, b = normal(random, (9, 300), E4M3), normal(random, (300, 20), E4M3)
    own = clq.TensorCore(terms=32, fraction_bits=13, result_bits=13)
    assert_same_bits(clq.gemm(a, b, accumulator=own), clq.gemm(a, b, accumulator=H100))


def test_sums_worked_out_by_hand():
    """Each 1.5 is cut to a multiple of 2**(16 - fraction_bits), and the sum to its own bits."""
    a, b = np.array([256] + [1.5] * 31).astype(E4M3), np.array([256] + [8] * 31).astype(E4M3)
    for core, above in [
        (H100, 31 * 8),
        (clq.TensorCore("b200"), 31 * 12),
        (clq.TensorCore(terms=32, fraction_bits=14, result_bits=12), 368),
        (clq.TensorCore(terms=32, fraction_bits=14, result_bits=11, rounding="half_even"), 384),
        (clq.TensorCore("ada", promote_every=16), 15 * 8 + 16 * 12),
        ("exact", 31 * 12),
    ]:
        assert clq.gemm(a, b, accumulator=core) == 2**16 + above


def nearest_float32(exact):
    guess = np.float32(float(exact))
    near = [np.nextafter(guess, np.float32(side)) for side in (-np.inf, np.inf)] + [guess]
    return min(near, key=lambda x: (abs(Fraction(float(x)) - exact), int(x.view("u4")) % 2))


@pytest.mark.parametrize("types", [(E4M3, E4M3), (E5M2, E5M2), (E5M2, FP4), (E2M3, FP4)])
def test_exact_sums_are_rounded_once(random, types):
    a, b = finite(random, (6, 70), types[0]), finite(random, (70, 7), types[1])
    a[:, 40:], b[40:] = -a[:, :30], b[:30]
    a[0], a[1, 31:40] = 0, 0
    fractions = np.vectorize(lambda x: Fraction(float(x)), otypes=[object])
    exact = fractions(a.astype("f8")) @ fractions(b.astype("f8"))
    plain = clq.gemm(a, b, accumulator="exact")
    scattered = normal(random, plain.shape, "f8") * np.exp2(random.integers(-140, 120, plain.shape))
    for initial in map(np.float32, (0 * plain, -plain, np.spacing(plain) / 2, scattered)):
        expected = np.vectorize(nearest_float32, otypes="f")(exact + fractions(initial))
        assert_same_bits(assert_as_rule(a, b, accumulator="exact", initial=initial), expected)
    for data in DATA:
        a, b = data(random, (9, 45), types[0]), data(random, (19, 45), types[1]).T
        assert_as_rule(a, b, accumulator="exact", initial=extreme(random, (9, 19), "float32"))


@pytest.mark.parametrize("kind", ["native", "gpu"])
def test_any_shape_and_layout(random, kind):
    cases = [((1, 1), (1, 1)), ((70, 33), (33, 131)), ((0, 4), (4, 3)), ((3, 0), (0, 5))]
    cases += [((3, 5, 40), (3, 40, 11)), ((2, 1, 5, 16), (3, 16, 8)), ((4, 5, 9), (9, 1))]
    cases += [((9,), (2, 9, 4)), ((2, 3, 9), (9,)), ((9,), (9,))]
    with clq.current_context() if kind == "native" else simulated(kind):
        for a_shape, b_shape in cases:
            shape = (np.ones(a_shape) @ np.ones(b_shape)).shape
            a, b, c, initial = (
                any_layout(random, normal(random, *each))
                for each in ((a_shape, "f2"), (b_shape, "f2"), (shape[-1:], "f4"), (shape, "f4"))
            )
            assert_as_rule(a, b, c, beta=3, accumulator=H100, initial=initial, dtype="float32")


def test_a_product_can_be_continued(random):
    a, b = normal(random, (5, 384), E4M3), normal(random, (384, 9), E4M3)
    for core in (H100, clq.TensorCore("h100", promote_every=128)):
        first = clq.gemm(a[:, :256], b[:256], accumulator=core)
        both = clq.gemm(a[:, 256:], b[256:], accumulator=core, initial=first)
        assert_same_bits(both, clq.gemm(a, b, accumulator=core))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_result_is_rounded_last(random, dtype):
    a, b = extreme(random, (9, 64), dtype), extreme(random, (20, 64), dtype).T
    a[0, 0] = np.nan
    assert assert_as_rule(a, b, accumulator=H100).dtype == dtype


def test_every_variant_and_batch_gives_the_same_bits(random):
    a, b = normal(random, (150, 260), E4M3), normal(random, (260, 70), E4M3)
    whole = assert_as_rule(a, b, accumulator=H100)
    for variant in clq.variants(clq.gemm):
        assert_same_bits(clq.gemm(a, b, accumulator=H100, variant=variant), whole)
    assert_same_bits(clq.gemm(a[77], b, accumulator=H100), whole[77])


def test_a_tensor_core_is_a_value():
    core = clq.TensorCore("b200", instruction="mma", promote_every=np.int16(64))
    assert repr(core) == "TensorCore('b200', instruction='mma', promote_every=64)"
    assert {core} == {pickle.loads(pickle.dumps(core))}
    assert clq.TensorCore("h100", instruction="wgmma") == H100


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({}, ValueError, "needs a chip, which is 'v100', 'a100'"),
        ({"chip": "h200"}, ValueError, "chip must be 'v100', .* not 'h200'"),
        ({"chip": "a100", "instruction": "wgmma"}, ValueError, "of 'a100' must be 'mma'"),
        ({"chip": "a100", "terms": 4}, ValueError, "Leave out it or the chip"),
        ({"chip": "a100", "promote_every": 0}, ValueError, "promote_every must be from 1"),
        ({"chip": "a100", "promote_every": 1.5}, TypeError, "must be an integer"),
        ({"terms": 4}, ValueError, "terms and fraction_bits"),
        ({"terms": 4, "fraction_bits": 41}, ValueError, "from 1 to 40, not 41"),
        ({"terms": 4, "fraction_bits": 9, "rounding": "up"}, ValueError, "'toward_zero' or"),
    ],
)
def test_refused_units(keywords, error, words):
    with pytest.raises(error, match=words):
        clq.TensorCore(**keywords)


@pytest.mark.parametrize(
    ("types", "keywords", "error", "words"),
    [
        ((E4M3, E4M3), {"accumulator": clq.TensorCore("a100")}, TypeError, r"with .*\('ada'\)"),
        ((FP4, FP4), {"accumulator": H100}, TypeError, r"TensorCore\('b200'\), \"exact\" or None"),
        (("float16", E4M3), {"accumulator": H100}, TypeError, "for float16 times float8_e4m3fn"),
        (("float16", E4M3), {"accumulator": "exact"}, TypeError, "8 bits or fewer, not float16"),
        ((E4M3, E4M3), {"accumulator": "h100"}, ValueError, r"Write clq.TensorCore\('h100'\)"),
        ((E4M3, E4M3), {"accumulator": clq.Accumulator(16, "wrap")}, TypeError, "must be None"),
        (
            (E4M3, E4M3),
            {"accumulator": clq.TensorCore("h100", promote_every=48)},
            ValueError,
            "promote_every must be a multiple of 32, not 48",
        ),
        ((E4M3, E4M3), {"dtype": E4M3}, TypeError, "dtype must be float32, float16 or bfloat16"),
        ((E4M3, E4M3), {"initial": [1, 2, 3]}, ValueError, "initial must broadcast"),
        (("bfloat16", "float16"), {}, TypeError, "a is bfloat16 but b is float16"),
        (("float8_e8m0fnu", E4M3), {}, TypeError, "a must be float32, .* not float8_e8m0fnu"),
    ],
)
def test_refused_products(types, keywords, error, words):
    with pytest.raises(error, match=words):
        clq.gemm(np.ones((2, 2), types[0]), np.ones((2, 2), types[1]), **keywords)
