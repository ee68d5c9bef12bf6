"""acl.gemm and acl.gemmlowp. Float sums have a defined order, so they too compare bit for bit."""

from dataclasses import replace
from fractions import Fraction

import clquant as clq
import numpy as np
import pytest
from clquant import acl

from tests.support import SIGN_PAIRS, any_bits, any_layout, assert_same, simulated
from tests.support.acl import (
    FLAGS,
    Info,
    Lhs,
    Rhs,
    Stage,
    assert_acl_as_reference,
    elements,
    fixed_point,
    per_channel,
    stored,
)

# Each (m0, n0, k0) is a program, so these take every legal size of each once or more.
BLOCKS = [
    (1, 1, 1),
    (2, 16, 3),
    (3, 2, 16),
    (4, 4, 4),
    (5, 3, 8),
    (6, 8, 2),
    (7, 4, 1),
    (8, 16, 16),
]


def layouts_of(random, m0, n0, k0):
    """Every kernel that takes these blocks, with every legal setting of the flags."""
    yield "native", Lhs(m0, k0), Rhs(n0, k0)
    for rhs_flags in FLAGS if k0 > 1 else FLAGS[:2]:
        rhs = Rhs(n0, k0, int(random.integers(1, 4)), *rhs_flags)
        yield "reshaped_only_rhs", Lhs(m0, k0), rhs
        for lhs_flags in [] if m0 == 1 else FLAGS if m0 in (2, 3, 4, 8) else FLAGS[:2]:
            yield "reshaped", Lhs(m0, k0, int(random.integers(1, 4)), *lhs_flags), rhs


def ragged_product(random, types, lhs, rhs, **fields):
    m, n, k = (int(size) for size in random.integers(1, 45, 3))
    a_batches, b_batches = [((), ()), ((2,), ()), ((3,), (3,)), ((2, 1), (2,))][random.integers(4)]
    a = elements(random, (*a_batches, m, k), types[0])
    b = elements(random, (*b_batches, k, n), types[1])
    return a, b, Info(m, n, k, lhs_info=lhs, rhs_info=rhs, **fields)


@pytest.mark.parametrize("blocks", BLOCKS, ids=str)
def test_codes_in_every_layout(random, blocks):
    types = SIGN_PAIRS[BLOCKS.index(blocks) % 4]
    for kernel, lhs, rhs in layouts_of(random, *blocks):
        offsets = dict(zip(("a_offset", "b_offset"), random.integers(-300, 300, 2), strict=True))
        a, b, info = ragged_product(random, types, lhs, rhs, **offsets)
        bias = random.integers(-1000, 1000, info.n)
        operands = (any_layout(random, each) for each in stored(a, b, info, kernel))
        observed = assert_acl_as_reference("gemmlowp", *operands, bias, info=info, kernel=kernel)
        exact = (a.astype(int) + info.a_offset) @ (b.astype(int) + info.b_offset) + bias
        assert_same(observed, exact.astype(np.int32))


@pytest.mark.parametrize(
    ("dtype", "blocks"),
    [*(("float32", each) for each in BLOCKS), *(("float16", each) for each in BLOCKS[1:5])],
    ids=str,
)
def test_floats_in_every_layout(random, dtype, blocks):
    for kernel, lhs, rhs in layouts_of(random, *blocks):
        broadcasts = bool(random.integers(2))
        a, b, info = ragged_product(random, (dtype, dtype), lhs, rhs, broadcast_bias=broadcasts)
        bias = elements(random, info.n if broadcasts else (info.m, info.n), dtype)
        options = {"info": info, "kernel": kernel, "alpha": 0.7, "beta": -1.3}
        observed = assert_acl_as_reference("gemm", *stored(a, b, info, kernel), bias, **options)
        plain = replace(info, lhs_info=Lhs(), rhs_info=Rhs())
        assert_same(observed, clq.reference.acl.gemm(a, b, bias, info=plain, alpha=0.7, beta=-1.3))


def nearest(exact, dtype):
    """Ties go to even."""
    guess = dtype(float(exact))
    around = [np.nextafter(guess, dtype(-np.inf)), guess, np.nextafter(guess, dtype(np.inf))]
    return min(
        around, key=lambda x: (abs(Fraction(float(x)) - exact), x.view(f"u{x.itemsize}") % 2)
    )


@pytest.mark.parametrize(("dtype", "bits"), [(np.float16, 10), (np.float32, 23)])
def test_each_multiply_add_is_rounded_once(random, dtype, bits):
    """These products lie just off half a unit of c, where rounding twice goes wrong."""
    count = 300
    c = (1 + random.integers(0, 2**bits, count) * 2.0**-bits).astype(dtype)
    step = random.integers(1, 4, count) * 2.0**-bits
    left = (random.choice([-1, 1], count) * (1 + step) * 2.0**-5).astype(dtype)
    right = ((1 - step) * 2.0 ** (4 - bits)).astype(dtype)
    a, b = np.stack([c, left], 1)[:, None], np.stack([np.ones_like(c), right], 1)[..., None]
    info = Info(1, 1, 2, lhs_info=Lhs(4, 4), rhs_info=Rhs(4, 4))
    exact = (
        Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z))
        for x, y, z in zip(left, right, c, strict=True)
    )
    expected = np.array([nearest(each, dtype) for each in exact])
    assert_same(assert_acl_as_reference("gemm", a, b, info=info).ravel(), expected)


def test_half_sums_of_any_bits(random):
    a, b = any_bits(random, (60, 3), np.float16), any_bits(random, (3, 60), np.float16)
    assert_acl_as_reference(
        "gemm", a, b, info=Info(60, 60, 3, lhs_info=Lhs(4, 4), rhs_info=Rhs(4, 4))
    )


@pytest.fixture(params=["portable", "arm_mmul"])
def mmul_variant(request):
    context = clq.current_context()
    if request.param == "arm_mmul" and "arm_mmul" not in context.device.features:
        context = simulated("gpu")
    with context:
        yield request.param


@pytest.mark.parametrize(("dtype", "m0", "n0"), [("int8", 1, 8), ("uint8", 4, 4), ("int8", 2, 1)])
def test_mmul_on_codes(random, mmul_variant, dtype, m0, n0):
    for flags in FLAGS:
        rhs = Rhs(n0, 4, int(random.integers(1, 3)), *flags)
        a, b, info = ragged_product(
            random, (dtype, dtype), Lhs(m0, 4), rhs, a_offset=-9, b_offset=200
        )
        if m0 == 4:
            info = replace(info, output_stage=fixed_point(gemmlowp_shift=12))
        assert_acl_as_reference(
            "gemmlowp", *stored(a, b, info, "mmul"), info=info, kernel="mmul", variant=mmul_variant
        )


@pytest.mark.parametrize(("dtype", "m0", "n0"), [("float32", 3, 2), ("float16", 2, 8)])
def test_mmul_on_floats(random, mmul_variant, dtype, m0, n0):
    """The instruction's order of sums is the chip's own, so these are whole numbers."""
    for _ in range(4):
        a, b, info = ragged_product(random, (dtype, dtype), Lhs(m0), Rhs(n0, 1, 4, False))
        a, b = np.round(40 * a), np.round(4 * b)
        options = {"info": info, "kernel": "mmul", "variant": mmul_variant}
        observed = assert_acl_as_reference("gemm", *stored(a, b, info, "mmul"), **options)
        assert_same(observed + 0, (a.astype(int) @ b.astype(int)).astype(dtype))


def test_an_overflow_wraps():
    ones = np.full((1, 40000), 255, np.uint8)
    assert (
        assert_acl_as_reference("gemmlowp", ones, ones.T, info=Info(1, 1, 40000)).item()
        == 40000 * 255**2 - 2**32
    )


@pytest.mark.parametrize("sizes", [(0, 3, 2), (2, 0, 3), (2, 3, 0)])
def test_empty_shapes(sizes):
    m, n, k = sizes
    info = Info(m, n, k, broadcast_bias=True, lhs_info=Lhs(4, 4), rhs_info=Rhs(4, 4))
    for kernel in ("native", "reshaped"):
        operands = stored(np.ones((m, k), "f4"), np.ones((k, n), "f4"), info, kernel)
        result = assert_acl_as_reference("gemm", *operands, np.arange(n), info=info, kernel=kernel)
        assert result.tolist() == [list(range(n))] * m


def test_a_fused_stage_equals_the_parts(random):
    a, b = elements(random, (2, 9, 30), "uint8"), elements(random, (30, 11), "int8")
    bias, offsets = random.integers(-999, 999, 11), {"a_offset": -120, "b_offset": 3}
    raw, vectors = clq.matmul(a, b), (clq.column_sums(b), clq.row_sums(a))
    types = {"output_data_type": np.int8}
    for stage in (
        per_channel(random, 11, **types),
        Stage("quantize_down", 5, 3, 11, **types),
        Stage("quantize_down_float", -4, gemmlowp_real_multiplier=0.002, **types),
    ):
        fused = assert_acl_as_reference(
            "gemmlowp", a, b, bias, info=Info(9, 11, 30, output_stage=stage, **offsets)
        )
        assert_same(
            fused, acl.offset_contribution(raw, *vectors, bias, k=30, output_stage=stage, **offsets)
        )
        assert len(np.unique(fused)) > 30


def refuse(dtype, kernel, error, words, a=(6, 4), b=(4, 5), bias=None, **fields):
    return pytest.param(dtype, kernel, error, words, (a, b, bias), fields, id=f"{kernel}: {words}")


BLOCKED = {"a": (3, 8), "b": (3, 8), "lhs_info": Lhs(2, 2), "rhs_info": Rhs(2, 2)}


@pytest.mark.parametrize(
    ("dtype", "kernel", "error", "words", "shapes", "fields"),
    [
        refuse("f4", "fast", ValueError, "kernel must be one of native, reshaped"),
        refuse("f4", "native", ValueError, "m0 must be from 1 to 8", lhs_info=Lhs(9)),
        refuse("f4", "native", ValueError, "n0 must be 1, 2, 3, 4, 8 or 16", rhs_info=Rhs(5)),
        refuse("f4", "native", ValueError, "v0 must be 1 where", lhs_info=Lhs(v0=2)),
        refuse("u1", "native", ValueError, "h0 must be 1 where", rhs_info=Rhs(h0=2)),
        refuse("u1", "native", ValueError, "k0 must be equal to rhs_info.k0", lhs_info=Lhs(k0=2)),
        refuse("u1", "reshaped", ValueError, "k0 must be equal", **{**BLOCKED, "lhs_info": Lhs(2)}),
        refuse("u1", "reshaped", ValueError, "m0 must be from 2 to 8", rhs_info=Rhs(2, 2)),
        refuse(
            "f4",
            "reshaped",
            ValueError,
            r"a must end in shape \(3, 8\).*reshaped",
            **{**BLOCKED, "a": (6, 4)},
        ),
        refuse("f4", "reshaped", ValueError, "no planes", reinterpret_input_as_3d=True, **BLOCKED),
        refuse(
            "f4", "reshaped", ValueError, "only for float16", fp_mixed_precision=True, **BLOCKED
        ),
        refuse("f2", "native", ValueError, "both operands reshaped", fp_mixed_precision=True),
        refuse("u1", "native", ValueError, "always summed in int32", fp_mixed_precision=True),
        refuse("f4", "mmul", ValueError, "k0 must be 1 for the float mmul", rhs_info=Rhs(1, 2, 4)),
        refuse("f4", "mmul", ValueError, "h0 must be 4", rhs_info=Rhs(1, 1, 2, False)),
        refuse(
            "f4", "mmul", ValueError, "interleave must be True", rhs_info=Rhs(1, 1, 4, False, False)
        ),
        refuse("u1", "mmul", ValueError, "k0 must be 4 for the 8-bit mmul", rhs_info=Rhs(1, 2)),
        refuse(
            "u1", "mmul", ValueError, "m0 must be 1, 2 or 4", lhs_info=Lhs(3), rhs_info=Rhs(1, 4)
        ),
        refuse("u1", "mmul", ValueError, "n0 must be 1, 4 or 8", rhs_info=Rhs(2, 4)),
        refuse(
            "u1", "mmul", ValueError, "for the mmul kernel", output_stage=Stage("quantize_down")
        ),
        refuse("f4", "native", ValueError, "k must be 0 or more", k=-1),
        refuse("f4", "native", ValueError, "limited to", m=2**62),
        refuse("f4", "native", ValueError, "a divisor of m", depth_output_gemm3d=4),
        refuse("f4", "native", ValueError, "a divisor of m, not -2", depth_output_gemm3d=-2),
        refuse("f4", "native", ValueError, r"D \* H = m = 6", reinterpret_input_as_3d=True),
        refuse(
            "f4", "native", ValueError, "has_pad_y is for padding between planes", has_pad_y=True
        ),
        refuse("f4", "native", ValueError, r"\(6, 5\) with broadcast_bias=False", bias=5),
        refuse(
            "f4",
            "native",
            ValueError,
            r"\(5,\) with broadcast_bias=True",
            bias=(6, 5),
            broadcast_bias=True,
        ),
        refuse(
            "f4",
            "native",
            ValueError,
            "needs broadcast_bias=True",
            bias=(6, 5),
            depth_output_gemm3d=2,
        ),
        refuse("u1", "native", ValueError, "bias must be one per column", bias=(6, 5)),
        refuse("f4", "native", ValueError, "do not broadcast", a=(2, 6, 4), b=(3, 4, 5)),
        refuse("f4", "native", ValueError, "a_offset is set, but", a_offset=1),
        refuse("f4", "native", ValueError, "output_stage is set, but", output_stage=fixed_point()),
        refuse("u1", "native", ValueError, "activation_info is set, but", activation_info="relu"),
        refuse("u1", "native", ValueError, "b_offset must fit int32", b_offset=2**31),
        refuse("u1", "native", ValueError, "only kernel=", mult_transpose1xW_width=2),
        refuse("f4", "interleaved_transposed", ValueError, "lhs_info is set", lhs_info=Lhs(4)),
        refuse("f4", "native", TypeError, "lhs_info must be a clq.acl.GEMMLHS", lhs_info=(4, 4)),
        refuse("f4", "native", TypeError, "m must be an integer", m=6.0),
    ],
)
def test_refusals(dtype, kernel, error, words, shapes, fields):
    op = acl.gemmlowp if dtype == "u1" else acl.gemm
    operands = [shape and clq.Spec(shape, dtype) for shape in shapes]
    with pytest.raises(error, match=words):
        clq.validate(op, *operands, info=Info(**{"m": 6, "n": 5, "k": 4, **fields}), kernel=kernel)


def test_mmul_refuses_mixed_signs_and_other_kernels_refuse_its_variant():
    a, b = clq.Spec((1, 4), np.uint8), clq.Spec((1, 4), np.int8)
    with pytest.raises(TypeError, match="codes of one type"):
        clq.validate(acl.gemmlowp, a, b, info=Info(1, 1, 4, rhs_info=Rhs(1, 4)), kernel="mmul")
    with pytest.raises(ValueError, match='runs only kernel="mmul"'):
        clq.validate(acl.gemmlowp, a, b, info=Info(1, 4, 4), variant="arm_mmul")
