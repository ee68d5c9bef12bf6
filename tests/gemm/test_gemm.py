"""Whole numbers sum exactly in any order, so most of these compare bits."""

import clquant as clq
import numpy as np
import pytest

from tests.support import any_layout, assert_as_reference, assert_same, floats, transposed
from tests.support.activations import EXACT, TRANSCENDENTAL

TYPES = ["float32", "float16"]
NEEDS = {
    "nvidia_hopper": "nvidia_wgmma",
    "nvidia_ampere": "nvidia_mma",
    "cpu_blocks": "host_memory",
}


@pytest.fixture(params=[*NEEDS, "portable_tiled", "portable"])
def gemm_variant(request):
    feature = NEEDS.get(request.param)
    if feature and feature not in clq.current_context().device.features:
        pytest.skip(f"the device lacks {feature}")
    return request.param


def whole(random, shape, dtype):
    return random.integers(-4, 5, shape).astype(dtype)


def test_the_fixture_knows_every_variant():
    with pytest.raises(
        ValueError, match=f"must be {', '.join(NEEDS)}, portable_tiled or portable,"
    ):
        clq.validate(clq.gemm, [1.0], [1.0], variant="")


@pytest.mark.parametrize("dtype", TYPES)
def test_any_size_either_way_round(random, gemm_variant, dtype):
    sizes = [(1, 1, 1), (7, 3, 17), (129, 264, 257), (261, 65, 130), (16, 530, 72), (300, 8, 520)]
    sizes += [(0, 4, 3), (3, 4, 0), (3, 0, 5), *random.integers(1, 90, (6, 3))]
    for m, k, n in sizes:
        a, b, c = (whole(random, shape, dtype) for shape in ((m, k), (k, n), (m, n)))
        assert_as_reference("gemm", a, b, variant=gemm_variant)
        assert_as_reference("gemm", a, transposed(b), c, alpha=0.5, beta=-2, variant=gemm_variant)


@pytest.mark.parametrize("dtype", TYPES)
def test_batches_and_c_broadcast(random, gemm_variant, dtype):
    cases = [
        ((3, 5, 9), (3, 9, 11), [(), (11,), (5, 1), (5, 11), (3, 1, 11), (3, 5, 11)]),
        ((2, 1, 5, 16), (3, 16, 8), [(3, 1, 1), (2, 1, 5, 8)]),
        ((4, 5, 9), (9, 1), [(5, 1), (1,), (4, 1, 1)]),
        ((9,), (2, 9, 4), [(4,), (2, 1)]),
        ((2, 3, 9), (9,), [(3,), (2, 1), ()]),
        ((9,), (9,), [()]),
    ]
    for a_shape, b_shape, c_shapes in cases:
        for c_shape in c_shapes:
            a, b, c = (
                any_layout(random, whole(random, shape, dtype))
                for shape in (a_shape, b_shape, c_shape)
            )
            assert_as_reference("gemm", a, b, c, beta=3, variant=gemm_variant)


@pytest.mark.parametrize("dtype", TYPES)
def test_real_data_is_within_the_bound(random, gemm_variant, dtype):
    depth, alpha, beta = 700, 0.3, -1.7
    a, b, c = (
        random.standard_normal(shape).astype(dtype) for shape in ((33, depth), (depth, 50), 50)
    )
    observed = clq.gemm(a, b, c, alpha=alpha, beta=beta, variant=gemm_variant)
    a, b, c, alpha, beta = (np.float64(np.float32(x)) for x in (a, b, c, alpha, beta))
    exact = alpha * a @ b + beta * c
    bound = (depth + 3) * 2.0**-23 * (abs(alpha) * abs(a) @ abs(b) + abs(beta * c))
    bound += np.finfo(dtype).eps / 2 * (abs(exact) + bound) + np.finfo(dtype).smallest_subnormal
    assert (abs(observed - exact) <= bound).all()


def test_nothing_is_summed_or_read_in_lower_precision(gemm_variant):
    ones = np.ones((1, 4096), np.float16)
    assert clq.gemm(ones, ones.T, variant=gemm_variant).item() == 4096  # float16 would stop at 2048
    long_fraction = np.float32([[1 + 2**-23]])
    assert clq.gemm(long_fraction, [[1.0]], variant=gemm_variant).item() == 1 + 2**-23


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("order", [np.asarray, transposed])
def test_a_nan_reaches_only_its_own_row_or_column(random, gemm_variant, dtype, order):
    for depth, columns in ((5, 3), (24, 8)):
        a, b = whole(random, (3, 4, depth), dtype), whole(random, (3, depth, columns), dtype)
        a[1, 2, 0] = b[2, 0, 1] = np.nan
        b = clq.to_device(b) if order is np.asarray else b.swapaxes(1, 2).copy().swapaxes(1, 2)
        result = assert_as_reference("gemm", a, b, variant=gemm_variant)
        assert np.isnan(result).sum() == columns + 4


@pytest.mark.parametrize("dtype", TYPES)
def test_beta_0_never_reads_c(gemm_variant, dtype):
    a, c = np.eye(3, dtype=dtype), np.full((3, 3), np.nan, dtype)
    assert_same(clq.gemm(a, a, c, variant=gemm_variant), a)
    assert_same(clq.gemm(a, a, c, out=c, variant=gemm_variant), a)


def test_a_fused_activation(random, gemm_variant):
    a, b, c = whole(random, (9, 5), "f4"), whole(random, (5, 21), "f4"), floats(random, 21)
    assert_as_reference("gemm", a, b, c, beta=1, activation="hard_swish", variant=gemm_variant)


@pytest.mark.parametrize(
    "activation", [*EXACT, *TRANSCENDENTAL], ids=lambda each: getattr(each, "name", each)
)
def test_every_activation_is_fused(random, activation):
    operands = whole(random, (9, 5), "f4"), whole(random, (5, 21), "f4"), floats(random, 21)
    options = {"alpha": 0.25, "beta": 1}
    plan = clq.configure(clq.gemm, *operands, activation=activation, **options)
    placing = ("common/copy.cl", "acl/fill_border.cl")
    assert len([each for each in plan.launches if each.kernel not in placing]) == 1
    expected = clq.reference.gemm(*operands, activation=activation, **options)
    if activation in EXACT:
        assert_same(plan.run(), expected)
    else:
        bound = 2.0**-19 * np.maximum(abs(clq.reference.gemm(*operands, **options)), 1)
        assert (abs(plan.run().numpy() - expected) <= bound).all()


def test_c_may_be_the_result(random):
    a, b, c = (whole(random, (20, 20), "f4") for _ in range(3))
    for place in (np.copy, clq.to_device):
        out = place(c)
        assert clq.gemm(a, b, out, beta=2, out=out) is out
        assert_same(out, a @ b + 2 * c)


def test_float64_is_rounded_first(random):
    a = 1 + 2.0**-30 * random.random((3, 4))
    assert_same(clq.gemm(a, a.T, a[:, 0], beta=1), np.full((3, 3), 5, np.float32))


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "words"),
    [
        ((np.ones((2, 3)), np.ones((2, 3))), {}, ValueError, "did you mean b.T"),
        ((np.ones(2, "f2"), np.ones(2, "f4")), {}, TypeError, "a is float16 but b is float32"),
        ((np.ones(2, "i1"), np.ones(2)), {}, TypeError, "a must be float32"),
        (
            (np.ones((2, 3)), np.ones((3, 4)), np.ones(3)),
            {},
            ValueError,
            r"c must broadcast.*\(2, 4\)",
        ),
        (([1.0], [1.0]), {"alpha": np.nan}, ValueError, "alpha must be finite"),
        (([1.0], [1.0]), {"beta": [1, 2]}, ValueError, "beta must be one number"),
        (([1.0], [1.0]), {"activation": "softmax"}, ValueError, "activation must be one of"),
    ],
)
def test_refusals(arguments, keywords, error, words):
    with pytest.raises(error, match=words):
        clq.gemm(*arguments, **keywords)
