"""offset_contribution and the three output stages."""

import clquant as clq
import numpy as np
import pytest
from clquant import acl

from tests.support import any_layout, assert_same, codes
from tests.support.acl import Stage, assert_acl_as_reference, fixed_point, per_channel

LEAST, MOST = -(2**31), 2**31 - 1


@pytest.fixture(params=[acl, clq.reference.acl], ids=["device", "reference"])
def ops(request):
    return request.param


def of_any_size(random, shape):
    return codes(random, shape, np.int32) >> random.integers(0, 32, shape, np.int32)


def test_the_integer_stage_by_hand(ops):
    def stage(sums, **options):
        return ops.quantize_down(sums, dtype=np.int8, **options).tolist()

    assert stage([10, -10, 1000], multiplier=3, shift=2, offset=1) == [8, -7, 127]  # it floors
    assert stage([4, 4], bias=[0, 2], multiplier=[1, -3], shift=[0, 1]) == [4, -9]
    assert stage([2**30], multiplier=2, shift=28) == [-8]  # the product wraps


def test_the_fixed_point_stage_by_hand(ops):
    def stage(sums, **options):
        return ops.quantize_down_fixedpoint(sums, dtype=np.int8, **options).tolist()

    assert stage([5, -5, -6], multiplier=2**30, shift=1) == [2, -1, -2]  # it rounds twice
    assert stage([5, -5], multiplier=2**30, shift=-2, offset=3) == [13, -7]
    assert stage([2**30 + 1], multiplier=2**30, shift=-2) == [2]  # the shift to the left wraps
    assert stage([LEAST], multiplier=LEAST, shift=25) == [64]
    assert stage([LEAST], multiplier=LEAST, shift=0, offset=10) == [127]
    assert stage([5, 100], multiplier=2**30, shift=0, min_bound=9, max_bound=9) == [9, 9]


def test_the_float_stage_by_hand(ops):
    def stage(sums, **options):
        return ops.quantize_down_float(sums, dtype=np.int8, **options).tolist()

    assert stage([-1, 1, -7], multiplier=0.5, offset=3) == [3, 4, -1]  # the offset is added first
    assert stage([-100, 100], multiplier=1, min_bound=-5) == [-5, 100]
    assert stage([2**24 + 3], multiplier=1 - 2**-24, offset=-(2**24)) == [2]  # unfused


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, dtype) for name in ("", "_fixedpoint", "_float") for dtype in ("uint8", "int8")),
        ("_fixedpoint", "int16"),
    ],
)
def test_stages_on_any_sums(random, name, dtype):
    for columns, per_column in [(1, ()), (37, ()), (37, 37), (16, 16)] * 3:
        sums = any_layout(random, of_any_size(random, (2, 30, columns)))
        options = {
            "dtype": dtype,
            "offset": 0 if dtype == "int16" else int(random.integers(-99, 300)),
        }
        if name == "_float":
            options["multiplier"] = random.choice([-1, 1, 1]) * 2 ** random.uniform(
                -25, 1, per_column
            )
        else:
            options["multiplier"] = codes(random, per_column, np.int32) >> (0 if name else 20)
            options["shift"] = random.integers(-31 if name else 0, 32, per_column)
        if random.integers(2):
            options |= {"min_bound": int(random.integers(-200, 9)), "max_bound": 100}
        assert_acl_as_reference(
            f"quantize_down{name}", sums, of_any_size(random, columns), **options
        )


def test_fixed_point_is_requantize_with_the_shift_negated(random):
    sums, scales = (
        random.integers(-(2**17), 2**17, (50, 20), np.int32),
        2 ** random.uniform(-12, 1, 20),
    )
    multiplier, shift = clq.quantize_multiplier(scales)
    assert_same(
        acl.quantize_down_fixedpoint(
            sums, multiplier=multiplier, shift=-shift, offset=-3, dtype=np.int8
        ),
        clq.requantize(sums, clq.Requantize(scales, zero_point=-3)),
    )


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "result_shape"),
    [
        ((5, 9), (9, 19), (5, 19)),
        ((3, 5, 9), (9, 19), (3, 5, 19)),
        ((3, 5, 9), (3, 9, 19), (3, 5, 19)),
        ((3, 5, 9), (3, 9, 1), (3, 5, 1)),
        ((2, 6, 9), (2, 9, 4), (2, 2, 3, 4)),
        ((6, 9), (9, 4), (3, 2, 4)),
    ],
)
def test_offset_contribution(random, each_context, a_shape, b_shape, result_shape):
    a, b = codes(random, a_shape, np.uint8), codes(random, b_shape, np.int8)
    raw = clq.reference.matmul(a, b).reshape(result_shape)
    for a_offset, b_offset in [(0, 0), (-7, 0), (0, 300), (-128, 13), (LEAST, MOST)]:
        columns = any_layout(random, clq.reference.column_sums(b)) if a_offset else None
        rows = any_layout(random, clq.reference.row_sums(a)) if b_offset else None
        offsets = {"k": 9, "a_offset": a_offset, "b_offset": b_offset}
        exact = (a.astype(int) + a_offset) @ (b.astype(int) + b_offset)
        observed = assert_acl_as_reference("offset_contribution", raw, columns, rows, **offsets)
        assert_same(observed, exact.astype(np.int32).reshape(result_shape))


def test_a_descriptor_gives_what_the_keywords_do(random):
    sums, bounds = (
        random.integers(-40000, 40000, (9, 5), np.int32),
        {"min_bound": 3, "max_bound": 90},
    )
    fields = {
        "output_data_type": np.uint8,
        **{f"gemmlowp_{name}": value for name, value in bounds.items()},
    }

    def staged(stage):
        return assert_acl_as_reference("offset_contribution", sums, k=0, output_stage=stage)

    expected = acl.quantize_down_fixedpoint(
        sums, multiplier=1518500250, shift=8, offset=7, **bounds
    )
    assert_same(staged(fixed_point(**fields)), expected)
    as_the_library_sets_it = fixed_point(
        gemmlowp_multipliers=[1518500250], gemmlowp_shifts=[8], **fields
    )
    assert_same(staged(as_the_library_sets_it), expected)
    stage = per_channel(random, 5, "QUANTIZE_DOWN", **fields)
    scaling = {"multiplier": stage.gemmlowp_multipliers, "shift": stage.gemmlowp_shifts}
    assert_same(staged(stage), acl.quantize_down(sums, **scaling, **bounds))
    floats = random.random(5) / 200
    stage = Stage(
        "quantize_down_float",
        gemmlowp_real_multiplier=floats,
        is_quantized_per_channel=True,
        **fields,
    )
    assert_same(staged(stage), acl.quantize_down_float(sums, multiplier=floats, **bounds))


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        (Stage("round"), "type must be"),
        (Stage(gemmlowp_offset=1), 'gemmlowp_offset is set, but .* "none"'),
        (Stage(gemmlowp_max_bound=6), "gemmlowp_max_bound is set"),
        (Stage(gemmlowp_shifts=[1]), "gemmlowp_shifts is set"),
        (Stage("quantize_down"), "needs its output_data_type"),
        (Stage("quantize_down", gemmlowp_shift=-1, output_data_type="u1"), "from 0 to 31"),
        (Stage("quantize_down_float", gemmlowp_shift=1), "gemmlowp_shift is set"),
        (Stage("quantize_down_float", gemmlowp_real_multiplier=[1, 2]), "is_quantized_per_channel"),
        (
            Stage("quantize_down_float", gemmlowp_real_multiplier=np.inf, output_data_type="u1"),
            "finite",
        ),
        (fixed_point(gemmlowp_real_multiplier=0.5), "only quantize_down_float uses it"),
        (fixed_point(gemmlowp_shift=32, output_data_type="u1"), "from -31 to 31"),
        (fixed_point(output_data_type="i2"), "offset must be 0"),
        (
            fixed_point(gemmlowp_min_bound=5, gemmlowp_max_bound=4, output_data_type="u1"),
            "leave no uint8",
        ),
        (fixed_point(gemmlowp_min_bound=128, output_data_type="i1"), "leave no int8"),
        (fixed_point(is_quantized_per_channel=True), "needs gemmlowp_multipliers"),
        (fixed_point(gemmlowp_multipliers=[1, 2]), "need is_quantized_per_channel=True"),
        (fixed_point(gemmlowp_shifts=[9]), "gemmlowp_shift = 8 is not the first"),
        (per_channel(np.random.default_rng(0), 4, output_data_type="u1"), r"shape \(3,\)"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_no_field_of_a_stage_is_ignored(stage, words):
    with pytest.raises(ValueError, match=words):
        clq.validate(acl.offset_contribution, clq.Spec((2, 3), np.int32), k=1, output_stage=stage)


@pytest.mark.parametrize(
    ("vectors", "keywords", "words"),
    [
        ((), {"a_offset": 1}, "vector_sum_col is needed, since a_offset is not 0"),
        (([1, 2, 3],), {"b_offset": 1}, "vector_sum_row is needed"),
        (([1, 2], [1, 2, 3]), {}, "vector_sum_col must have one sum per column"),
        (([[1, 2, 3]] * 2,), {}, "vector_sum_col must have one sum per column"),
        ((None, [1, 2, 3]), {}, "vector_sum_row must have one sum per row"),
        ((None, None, [1]), {}, "bias must be one per column"),
        ((), {"k": -1}, "k must be 0 or more"),
    ],
)
def test_offset_contribution_refusals(vectors, keywords, words):
    with pytest.raises(ValueError, match=words):
        acl.offset_contribution(np.zeros((2, 3), np.int32), *vectors, **{"k": 1, **keywords})
