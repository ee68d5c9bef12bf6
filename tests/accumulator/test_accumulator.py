"""Accumulators of any width in matmul and conv2d, and their overflows."""

import clquant as clq
import numpy as np
import pytest
from clquant import Accumulator

from tests.conv.test_conv2d import KINDS, any_convolution
from tests.runtime.test_oclgrind import pytestmark as needs_oclgrind
from tests.runtime.test_oclgrind import report_on
from tests.runtime.test_plans import tiles
from tests.support import SIGN_PAIRS, any_layout, assert_as_reference, assert_same, codes
from tests.support.onnx_node import run_node, skip_unless_it_saturates

SATURATING = Accumulator(16, "saturate")
PAIRS = Accumulator(32, "wrap", block=2, block_bits=16)
# Every way to hold a sum, and both sides of each border between two of them.
ACCUMULATORS = [
    *(Accumulator(bits, "wrap") for bits in (8, 17, 31, 32, 33, 64)),
    *(Accumulator(bits, "saturate") for bits in (8, 16, 18, 31, 32, 33, 64)),
    PAIRS,
    Accumulator(18, "wrap", block=4, block_bits=32),
    Accumulator(15, "wrap", block=3, block_bits=14),
    Accumulator(17, "saturate", block=7),
    Accumulator(16, "saturate", block=1, block_bits=12),
    Accumulator(16, "saturate", block=10**9),
    Accumulator(40, "wrap", block=5, block_bits=8),
]


@pytest.fixture(params=[clq, clq.reference], ids=["device", "reference"])
def ops(request):
    return request.param


@pytest.fixture(params=["portable", "portable_tiled"])
def kernel(request):
    """The variants that lead to the two stepping kernels."""
    return request.param


def any_bias(random, count):
    """Some start in range, some beyond a narrow one's, and some at the ends of int32."""
    return codes(random, count, np.int32) >> random.choice([0, 0, 14, 24], count).astype(np.int32)


def any_stage(random, columns, accumulator):
    if accumulator.bits > 32 or random.integers(2):
        return None
    return clq.Requantize(10 ** random.uniform(-3, -2, columns), zero_point=-3)


def assert_as_reference_and_counts(name, *args, **kwargs):
    assert_as_reference(name, *args, **kwargs)
    return np.asarray(assert_as_reference("count_overflows", name, *args, **kwargs)).sum()


def by_definition(products, bias, accumulator):
    """The result and the overflows of one sum, in Python's integers."""

    def fit(value, bits, overflow):
        least, size = -(2 ** (bits - 1)), 2**bits
        saturated = max(least, min(value, least + size - 1))
        return saturated if overflow == "saturate" else (value - least) % size + least

    held = fit(bias, accumulator.bits, accumulator.overflow)
    count, length = int(held != bias), accumulator.block or 1
    for first in range(0, len(products), length):
        block = sum(products[first : first + length])
        exact = held + fit(block, accumulator.block_bits or 99, "saturate")
        before, held = held, fit(exact, accumulator.bits, accumulator.overflow)
        count += held != exact or held != before + block
    return held, count


def test_the_reference_follows_the_definition(random):
    a, b, bias = codes(random, 23, np.uint8), codes(random, (23, 9), np.int8), any_bias(random, 9)
    products = ((a.astype(int) - 100)[:, None] * (b.astype(int) + 3)).T.tolist()
    for accumulator in ACCUMULATORS:
        terms = {"a_zero_point": 100, "b_zero_point": -3, "bias": bias, "accumulator": accumulator}
        sums = clq.reference.matmul(a, b, **terms)
        counts = clq.reference.count_overflows(clq.matmul, a, b, **terms)
        assert sums.dtype == (np.int64 if accumulator.bits > 32 else np.int32)
        assert list(zip(sums.tolist(), counts.tolist(), strict=True)) == [
            by_definition(*each, accumulator) for each in zip(products, bias.tolist(), strict=True)
        ]


def test_the_order_of_the_products_matters_only_to_saturation(ops):
    a, b = np.int8([127, 127, 127, -127, -127]), np.full(5, 127, np.int8)
    rules = (None, Accumulator(16, "wrap"), SATURATING)
    assert [ops.matmul(a, b, accumulator=each) for each in rules] == [16129, 16129, 509]
    assert [ops.matmul(a[::-1], b, accumulator=each) for each in rules] == [16129] * 3
    counts = [ops.count_overflows(ops.matmul, a, b, accumulator=each) for each in rules[1:]]
    assert counts == [2, 1]  # wrapping goes out, and comes back


def test_a_convolution_sums_by_row_then_column_then_channel(ops, random):
    x, w = codes(random, (1, 2, 3, 5), np.uint8), codes(random, (40, 3, 3, 5), np.int8)
    patch = np.pad(x, [(0, 0), (1, 0), (0, 0), (0, 0)], constant_values=9).ravel()
    rule = Accumulator(15, "saturate", block=4)  # the padded row ends within a block
    expected = clq.reference.matmul(patch, w.reshape(40, -1).T, a_zero_point=9, accumulator=rule)
    terms = {"padding": ((1, 0), (0, 0)), "x_zero_point": 9, "accumulator": rule}
    assert_same(ops.conv2d(x, w, **terms).ravel(), expected)
    turned = np.moveaxis(x, 3, 1), np.moveaxis(w, 3, 1)
    assert_same(ops.conv2d(*turned, layout="nchw", **terms).ravel(), expected)


def test_products(random, kernel):
    shapes = [
        ((70, 37), (37, 67)),
        ((2, 1, 5, 16), (3, 16, 17)),
        ((3, 2, 49), (49, 5)),
        ((33,), (2, 33, 3)),
        ((4, 1), (1, 1)),
        ((3, 0), (0, 20)),
    ]
    overflows = 0
    for accumulator in ACCUMULATORS:
        for a_shape, b_shape in shapes:
            a_type, b_type = SIGN_PAIRS[random.integers(4)]
            fast = accumulator.block_bits is None and (accumulator.bits > 17 or 0 in a_shape)
            if fast or accumulator.overflow == "wrap":  # there, each pairing is another program
                a_type, b_type = "uint8", "int8"
            a, b = codes(random, a_shape, a_type), codes(random, b_shape, b_type)
            columns = b_shape[-1]
            per_column = (*b_shape[:-2], columns) if random.integers(2) else columns
            weights = clq.pack(b, variant=kernel) if random.integers(2) else any_layout(random, b)
            overflows += assert_as_reference_and_counts(
                "matmul",
                any_layout(random, a),
                weights,
                a_zero_point=codes(random, a_shape[:-1], a_type),
                b_zero_point=codes(random, per_column, b_type),
                bias=any_bias(random, columns),
                output=any_stage(random, columns, accumulator),
                accumulator=accumulator,
                variant=kernel,
            )
    assert overflows > 0


def test_weights_that_were_packed_for_the_fast_product(random):
    a, b = codes(random, (9, 70), np.uint8), codes(random, (70, 80), np.int8)
    for accumulator in (SATURATING, Accumulator(16, "wrap")):
        stage = clq.Dequantize(random.random(80), row_scale=random.random(9), bias=0.5)
        assert_as_reference("matmul", a, clq.pack(b), output=stage, accumulator=accumulator)


@pytest.mark.parametrize("sign", [1, -1])
def test_sums_beyond_int32(ops, sign):
    depth = 33026  # the fewest of the largest products that overflow it
    a, zero_point = np.full(depth, 255, np.uint8), 0 if sign > 0 else 255
    b, exact = a - np.uint8(zero_point), sign * 255 * 255 * depth

    def result(*rule, length=depth, bias=0, **blocks):
        terms = {"b_zero_point": zero_point, "accumulator": Accumulator(*rule, **blocks)}
        return int(ops.matmul(a[:length], b[:length], bias=bias, **terms))

    assert result(33, "wrap") == result(64, "saturate") == exact
    assert result(64, length=depth - 1, bias=sign * 65025) == exact
    assert (
        result(32, "saturate") == result(32, "saturate", block=depth) == sign * 2**31 - (sign > 0)
    )
    for block in (16512, 16513, depth):  # round the longest that int32 holds beside a sum
        assert result(31, "saturate", block=block, bias=sign * 2**30) == sign * 2**30 - (sign > 0)
    assert result(33, "wrap", bias=sign * (2**31 - 1)) == exact + sign * (2**31 - 1 - 2**33)


@pytest.mark.parametrize(
    ("accumulator", "bias", "stepped"),
    [
        (Accumulator(32, "wrap"), 0, False),
        (Accumulator(12, "wrap", block=3), 0, False),
        (Accumulator(48, "wrap"), 0, False),
        (Accumulator(24, "saturate"), 2**23 - 1 - 8 * 65025, False),
        (Accumulator(24, "saturate"), 2**23 - 8 * 65025, True),
        (PAIRS, 0, True),
    ],
)
def test_the_fast_product_serves_wherever_it_gives_the_same(accumulator, bias, stepped):
    a = np.full((2, 8), 255, np.uint8)
    terms = {"bias": bias, "accumulator": accumulator}
    plan = clq.configure(clq.matmul, a, a.T, **terms)
    kernels = [each.kernel for each in plan.launches if "pack" not in each.kernel]
    assert any(kernel.startswith("matmul/") for kernel in kernels) != stepped
    assert_same(plan.run(), clq.reference.matmul(a, a.T, **terms))


@pytest.mark.parametrize("kind", KINDS)
def test_convolutions(random, kind):
    overflows = 0
    for index, accumulator in enumerate(ACCUMULATORS):
        stepped = accumulator.overflow == "saturate" and accumulator.bits < 17
        types = SIGN_PAIRS[random.integers(4)] if stepped else ("uint8", "int8")
        counts = KINDS[kind][index % len(KINDS[kind])]
        x, w, geometry = any_convolution(random, codes, types, *counts)
        overflows += assert_as_reference_and_counts(
            "conv2d",
            any_layout(random, x),
            clq.pack(w) if random.integers(2) else any_layout(random, w),
            x_zero_point=codes(random, (), types[0]),
            w_zero_point=codes(random, len(w), types[1]),
            bias=any_bias(random, len(w)),
            output=any_stage(random, len(w), accumulator),
            accumulator=accumulator,
            **geometry,
        )
    assert overflows > 0


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "groups"),
    [
        ((2, 13, 14, 20), (21, 3, 3, 20), 1),  # in several parts, where a GPU is simulated
        ((2, 4, 5, 20), (21, 1, 1, 20), 1),
        ((1, 4, 5, 21), (21, 3, 3, 1), 21),
        ((1, 4, 5, 6), (9, 3, 3, 2), 3),
        ((1, 2, 2, 0), (3, 1, 1, 0), 1),
    ],
)
def test_convolutions_with_either_kind_of_launch(random, each_context, x_shape, w_shape, groups):
    x, w = codes(random, x_shape, np.uint8), codes(random, w_shape, np.int8)
    terms = {"padding": "same", "groups": groups, "x_zero_point": 7, "accumulator": SATURATING}
    assert_as_reference("conv2d", x, w, bias=any_bias(random, len(w)), **terms)


@pytest.mark.parametrize("accumulator", [SATURATING, Accumulator(16), Accumulator(40)], ids=repr)
def test_plans_run_in_windows_and_on_other_arrays(random, accumulator):
    a, b = codes(random, (2, 9, 20), np.uint8), codes(random, (20, 18), np.int8)
    x, w = codes(random, (2, 5, 6, 18), np.uint8), codes(random, (18, 3, 2, 18), np.int8)
    terms = {"bias": any_bias(random, 18), "accumulator": accumulator}
    terms["output"] = None if accumulator.bits > 32 else clq.Requantize(random.random(18) / 300)
    for op, name, arguments in [
        (clq.matmul, "a", {"a": a, "b": clq.pack(b), "a_zero_point": a[..., 0]}),
        (clq.conv2d, "x", {"x": x, "w": w, "padding": 1, "w_zero_point": b[0]}),
        (clq.conv2d, "x", {"x": x, "w": w[..., :1], "groups": 18}),
    ]:
        plan = clq.configure(op, **arguments, **terms)
        other = {name: codes(random, arguments[name].shape, np.uint8)}
        expected = getattr(clq.reference, op.__name__)(**{**arguments, **other}, **terms)
        for window in tiles(random, expected.shape):
            result = plan.run(window, **other)
        assert_same(result, expected)


def test_out_takes_int64_sums_and_int32_counts(ops, random):
    a = codes(random, (5, 40), np.uint8)
    wide, counts = np.zeros((5, 10), np.int64)[:, ::2], np.zeros((5, 5), np.int32).T
    assert ops.matmul(a, a.T, accumulator=Accumulator(64), out=wide) is wide
    assert_same(wide, a.astype(np.int64) @ a.T)
    assert ops.count_overflows(clq.matmul, a, a.T, accumulator=SATURATING, out=counts) is counts
    assert_same(counts, clq.reference.count_overflows("matmul", a, a.T, accumulator=SATURATING))


def onnx_runtimes_product(a, b, a_zero_point, b_zero_point, constant_weights):
    skip_unless_it_saturates()
    return run_node("MatMulInteger", [a, b, a_zero_point, b_zero_point], [1] * constant_weights)


@pytest.mark.parametrize("shape", [(1, 64, 16), (1, 7, 3), (33, 257, 19), (8, 1030, 70)])
@pytest.mark.parametrize("constant_weights", [False, True])
def test_onnx_runtimes_saturated_pairs(random, shape, constant_weights):
    rows, depth, columns = shape
    a, b = codes(random, (rows, depth), np.uint8), codes(random, (depth, columns), np.int8)
    a[0, :2], b[:2, 0] = 255, 127
    pairs = clq.matmul(a, b, accumulator=PAIRS)
    assert (pairs != clq.matmul(a, b)).any()
    assert_same(pairs, onnx_runtimes_product(a, b, np.uint8(0), np.int8(0), constant_weights))

    # It saturates the raw codes' pairs, and accounts for the zero points afterwards.
    for za, zb in [(np.uint8(131), np.int8(0)), (np.uint8(7), codes(random, columns, np.int8))]:
        exact = clq.matmul(a, b, a_zero_point=za, b_zero_point=zb)
        sums = exact + (pairs - clq.matmul(a, b))
        assert_same(sums, onnx_runtimes_product(a, b, za, zb, constant_weights))


def small_calls():
    """Ragged in every direction, on each kernel."""
    random = np.random.default_rng(0)
    a, b = codes(random, (2, 5, 21), np.uint8), codes(random, (2, 21, 7), np.int8)
    terms = {"b_zero_point": codes(random, (2, 7), np.int8), "bias": any_bias(random, 7)}
    x, w = codes(random, (1, 3, 2, 6), np.int8), codes(random, (6, 2, 2, 2), np.uint8)
    wide = Accumulator(40, block=2, block_bits=9)
    assert_as_reference("matmul", a, b, accumulator=SATURATING, variant="portable_tiled", **terms)
    assert_as_reference(
        "count_overflows", "matmul", a, b, accumulator=wide, variant="portable", **terms
    )
    assert_as_reference("matmul", a[0], b[0], accumulator=Accumulator(40), variant="portable")
    for groups, filters in [(3, w), (6, w[..., :1])]:
        assert_as_reference(
            "conv2d", x, filters, padding=1, groups=groups, accumulator=wide, variant="portable"
        )
    assert_as_reference("accumulator_bits", "matmul", b, input_range=(0, 255), weight_zero_point=3)


@needs_oclgrind
def test_the_kernels_are_clean_under_oclgrind(tmp_path):
    script = "from tests.accumulator import test_accumulator as calls\n"
    script += "with support.simulated('gpu'): calls.small_calls()"
    assert report_on(script, tmp_path) == ""
