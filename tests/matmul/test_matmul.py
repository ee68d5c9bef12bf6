"""Every variant against the reference, on seeded shapes, layouts and extreme values."""

import clquant as clq
import numpy as np
import pytest

from tests.support import (
    FLOATS,
    SIGN_PAIRS,
    STAGE_ROUNDINGS,
    any_layout,
    assert_as_reference,
    assert_same,
    codes,
    floats,
    transposed,
)
from tests.support.variant_files import variant_files

EDGES = [1, 2, 3, 5, 11, 12, 15, 16, 17, 31, 33, 63, 64, 65, 127, 128, 129, 133, 255, 256, 257, 300]


def operands(random, a_shape, b_shape, types=("uint8", "int8")):
    return codes(random, a_shape, types[0]), codes(random, b_shape, types[1])


def test_every_variant_that_the_features_allow_is_offered():
    device = clq.current_context().device
    expected = device.features.intersection(variant_files("matmul"))
    assert set(clq.variants(clq.matmul)) == expected | {"portable", "portable_tiled"}


def test_the_default_is_the_best_variant_for_any_shape():
    for m, k, n in [(1, 1, 1), (1, 768, 50257), (1000, 1001, 999)]:
        plan = clq.configure(clq.matmul, np.zeros((m, k), np.int8), np.zeros((k, n), np.int8))
        assert plan.variant == clq.variants(clq.matmul)[0]


@pytest.mark.parametrize("types", SIGN_PAIRS, ids="-".join)
def test_random_shapes_layouts_and_zero_points(random, variant, types):
    for _ in range(20):
        m, k, n = random.choice(EDGES), random.choice([*EDGES, 513, 1100]), random.choice(EDGES)
        a, b = operands(random, (m, k), (k, n), types)
        assert_as_reference(
            "matmul",
            any_layout(random, a),
            any_layout(random, b),
            a_zero_point=any_layout(
                random, codes(random, m if random.random() < 0.5 else (), types[0]) | 1
            ),
            b_zero_point=any_layout(
                random, codes(random, n if random.random() < 0.5 else (), types[1])
            ),
            bias=any_layout(random, codes(random, n, np.int32)),
            variant=variant,
        )


@pytest.mark.parametrize("types", SIGN_PAIRS, ids="-".join)
@pytest.mark.parametrize("rows", [4, 256])
def test_every_pair_of_extreme_codes(variant, types, rows):
    def quads(dtype):
        info = np.iinfo(dtype)
        middle = (info.min + info.max) // 2
        values = np.array([info.min, middle, middle + 1, info.max], dtype)
        return np.tile(np.stack(np.meshgrid(*[values] * 4), -1).reshape(-1, 4), 17)

    for a in quads(types[0]).reshape(-1, rows, 68)[::7]:
        assert_as_reference("matmul", a, quads(types[1]).T, b_zero_point=1, variant=variant)


def test_more_tiles_than_run_at_once(random, variant):
    m, n = (2500, 3000) if clq.current_context().device.kind == "gpu" else (2200, 300)
    a, b = operands(random, (m, 656), (656, n), ("int8", "int8"))
    assert_as_reference("matmul", a, clq.pack(b, variant=variant), variant=variant)


@pytest.mark.parametrize(
    ("a_batches", "b_batches"),
    [((3,), (3,)), ((2, 3), ()), ((), (4,)), ((2, 1), (3,)), ((2, 1, 2), (1, 3, 1)), ((0,), (1,))],
)
def test_batches_broadcast(random, variant, a_batches, b_batches):
    batches = np.broadcast_shapes(a_batches, b_batches)
    for m, k, n in [(5, 32, 7), (130, 19, 66)]:
        a, b = operands(random, (*a_batches, m, k), (*b_batches, k, n))
        for leading in ((), batches, batches[-1:]):
            for weights in (any_layout(random, b), clq.pack(b, variant=variant)):
                assert_as_reference(
                    "matmul",
                    any_layout(random, a),
                    weights,
                    a_zero_point=codes(random, (*leading, m), np.uint8),
                    b_zero_point=codes(random, (*leading, n), np.int8),
                    variant=variant,
                )


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((9,), (9,)), ((9,), (9, 4)), ((4, 9), (9,)), ((9,), (2, 9, 4)), ((2, 4, 9), (9,))],
)
def test_vectors_are_as_in_numpy(random, a_shape, b_shape):
    a, b = operands(random, a_shape, b_shape)
    assert_same(assert_as_reference("matmul", a, b), a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize("rounding", STAGE_ROUNDINGS)
@pytest.mark.epilogue
def test_fused_requantize(random, variant, rounding):
    for m, k, n in [(70, 100, 259), (3, 16, 64), (129, 5, 2)]:
        a, b = operands(random, (2, m, k), (k, n))
        stage = clq.Requantize(
            10 ** random.uniform(-4, -2, n), zero_point=-3, rounding=rounding, clamp=(-120, 111)
        )
        options = {"a_zero_point": 127, "b_zero_point": 2, "bias": codes(random, n, np.int16)}
        result = assert_as_reference("matmul", a, b, output=stage, variant=variant, **options)
        assert len(np.unique(result)) > 20


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.epilogue
def test_fused_dequantize(random, variant, dtype):
    for m, k, n in [(70, 100, 259), (3, 16, 64)]:
        a, b = operands(random, (2, m, k), (2, k, n), ("int8", "int8"))
        stage = clq.Dequantize(
            random.uniform(1e-4, 1e-2, n),
            row_scale=random.random((2, m)),
            bias=floats(random, n),
            dtype=dtype,
        )
        assert_as_reference("matmul", a, b, output=stage, variant=variant)


def test_packed_weights_serve_any_variant_and_row_count(random, variant):
    a, b = operands(random, (40, 70), (2, 70, 90))
    for source in (b, transposed(b), clq.to_device(b)):
        packed = clq.pack(source, variant=variant)
        assert (packed.shape, packed.dtype) == (b.shape, b.dtype)
        assert_same(packed.numpy(), b)
    chosen = clq.configure(clq.matmul, a, packed, b_zero_point=1).variant
    assert clq.pack(b, variant=chosen)._view.layout == packed._view.layout  # so nothing is repacked
    for rows in (a, a[:1]):
        for forced in (variant, "portable", None):
            result = assert_as_reference(
                "matmul", rows, packed, a_zero_point=9, b_zero_point=1, variant=forced
            )
            assert isinstance(result, np.ndarray)
    assert_same(clq.pack(packed, variant="portable").numpy(), b)


def test_long_sums_that_fit_are_exact(random, variant):
    a, b = operands(random, (2, 3, 70001), (70001, 35))  # too wide to be skinny
    options = {
        "a_zero_point": codes(random, (2, 3), np.uint8),
        "b_zero_point": 1,
        "bias": np.arange(35),
    }
    assert_as_reference("matmul", a, b, variant=variant, **options)
    stage = clq.Requantize(1e-6)
    assert_as_reference("matmul", a, clq.pack(b), output=stage, variant=variant, **options)


def test_only_the_whole_sum_has_to_fit():
    a = np.full((1, 4 * 32768), 255, np.uint8)
    b = np.repeat(np.uint8([255, 255, 255, 0]), 32768)
    assert_as_reference("matmul", a, b, b_zero_point=192)
    b = np.repeat(np.int8([127, 127, 127, -128, -128, -128]), 32768)
    assert clq.matmul(np.full(b.size, 255, np.uint8), b) == -255 * 3 * 32768


def test_the_edges_of_int32():
    a = np.full(2**17, -128, np.int8)
    assert clq.matmul(a, np.full(2**17, 128, np.uint8)) == -(2**31)
    with pytest.raises(OverflowError):
        clq.matmul(a, a)
    assert clq.matmul(a[1:], a[1:], bias=2**14) == -(2**31)  # a bias wraps


@pytest.mark.parametrize("place", [np.asarray, clq.to_device])
def test_an_overflow_leaves_out_alone(place):
    a = np.zeros((2, 40000), np.uint8)
    out = place(np.full((2, 2), 7, np.int32))
    with pytest.raises(OverflowError, match="Accumulator"):
        clq.matmul(place(a), a.T, a_zero_point=[0, 255], b_zero_point=255, out=out)
    assert np.asarray(out).tolist() == [[7, 7], [7, 7]]


def test_all_row_counts_share_their_programs(random):
    with clq.Context(launcher="opencl") as context:  # "cuda" contexts share their programs
        layers = [clq.Linear(floats(random, shape)) for shape in [(70, 48), (33, 96)]]
        layers[0](floats(random, (1, 48)))
        programs = context.program_count
        for length in range(1, 1025):
            layer = layers[length % 2]
            layer(np.ones((length, 48 << length % 2), np.float32))
        # Tensor cores have a program for each tile that the row counts lead to.
        has_tiles = "nvidia_mma" in context.device.features
        assert context.program_count - programs <= (6 if has_tiles else 0)


def test_a_zero_point_of_none_is_zero(random):
    a, b = codes(random, (3, 20), np.int8), codes(random, (20, 5), np.int8)
    product = assert_as_reference("matmul", a, b, a_zero_point=None, b_zero_point=None)
    assert_same(product, a.astype(np.int32) @ b)
