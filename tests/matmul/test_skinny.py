"""Vectors, narrow matrices and batches of tiny ones cost in step with their operands."""

import math

import clquant as clq
import numpy as np
import pytest
from clquant import _core

from tests.support import (
    SIGN_PAIRS,
    any_layout,
    assert_as_reference,
    assert_same,
    codes,
    floats,
    swapped_matrices,
)
from tests.support.skinny import TINY_BATCHES, held_bytes, kernels_of

SKINNY = "matmul/skinny.cl"
LONG = 1 << 20
SATURATING = clq.Accumulator(16, "saturate")


def zeros(*shapes):
    return [np.zeros(shape, np.int8) for shape in shapes]


def own_bytes(a, b):
    return a.nbytes + b.nbytes + 4 * math.prod(clq.validate(clq.matmul, a, b).shape)


WASTEFUL = [
    ((LONG,), (LONG,)),
    ((2, LONG), (LONG, 3)),
    ((20_000, 1, 16), (20_000, 16, 1)),
    ((200_000, 2, 2), (200_000, 2, 2)),
    ((1, 1), (1, LONG)),
]


@pytest.mark.parametrize("shapes", WASTEFUL, ids=str)
@pytest.mark.parametrize(
    "accumulator", [None, clq.Accumulator(32, "wrap"), SATURATING], ids=["exact", "wrap", "steps"]
)
def test_memory_is_in_step_with_the_operands(each_context, shapes, accumulator):
    a, b = zeros(*shapes)
    assert held_bytes(clq.matmul, a, b, accumulator=accumulator) < 5 * own_bytes(a, b)


def test_every_variant_spares_a_batch_of_dot_products(variant):
    a, b = zeros((20_000, 1, 16), (20_000, 16, 1))
    assert kernels_of(clq.matmul, a, b, variant=variant) == [SKINNY]


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 768, 2304), (1, 4096, 4096), (16, 3072, 768), (512, 512, 512), (1000, 1001, 999)],
)
def test_ordinary_shapes_keep_their_variant(each_context, m, k, n):
    kernels = kernels_of(clq.matmul, *zeros((m, k), (k, n)))
    assert "matmul/pack.cl" in kernels
    assert SKINNY not in kernels


@pytest.mark.parametrize("shapes", TINY_BATCHES, ids=str)
def test_tiny_batches_are_exact(random, each_context, shapes):
    (m, _), (_, n) = (shape[-2:] for shape in shapes)
    for types in SIGN_PAIRS:
        a, b = codes(random, shapes[0], types[0]), codes(random, shapes[1], types[1])
        batches = a.shape[:-2]
        for leading, weights in (((), b), (batches, swapped_matrices(b))):
            options = {
                "a_zero_point": codes(random, (*leading, m), types[0]),
                "b_zero_point": codes(random, (*leading, n), types[1]),
                "bias": codes(random, n, np.int32),
            }
            assert SKINNY in kernels_of(clq.matmul, a, weights, **options)
            assert_as_reference("matmul", any_layout(random, a), weights, **options)


def test_many_rows_meet_one_tiny_matrix(random, each_context):
    a, b = codes(random, (2, 70_000, 3), np.uint8), codes(random, (4, 3), np.int8).T
    options = {"a_zero_point": 128, "b_zero_point": codes(random, 4, np.int8)}
    assert SKINNY in kernels_of(clq.matmul, a, b, **options)
    assert_as_reference("matmul", a, b, **options)


def test_the_output_stages_are_fused(random, each_context):
    a, b = codes(random, (1030, 3, 2), np.uint8), codes(random, (1030, 2, 4), np.int8)
    for stage in (
        clq.Requantize(random.uniform(1e-3, 1e-2, 4), zero_point=-3),
        clq.Dequantize(
            random.random(4), row_scale=random.random((1030, 3)), bias=floats(random, 4)
        ),
    ):
        assert kernels_of(clq.matmul, a, b, output=stage)[-1] == SKINNY
        assert_as_reference("matmul", a, b, a_zero_point=127, output=stage)


def test_a_long_dot_product_is_exact_or_overflows(random):
    a, b = codes(random, LONG + 21, np.int8), random.integers(-3, 4, LONG + 21, np.int8)
    assert_as_reference("matmul", a, b, a_zero_point=5)
    assert_as_reference("matmul", a, a, accumulator=clq.Accumulator(32, "wrap"))
    with pytest.raises(OverflowError):
        clq.matmul(a, a)


@pytest.mark.parametrize("order", [np.asarray, swapped_matrices])
def test_a_saturating_accumulator_steps_in_order(random, each_context, order):
    a, b = codes(random, (1100, 2, 9), np.uint8), order(codes(random, (1100, 9, 3), np.int8))
    options = {"b_zero_point": codes(random, 3, np.int8), "accumulator": SATURATING}
    assert "matmul/pack.cl" not in kernels_of(clq.matmul, a, b, **options)
    result = assert_as_reference("matmul", a, b, **options)
    assert (result == 32767).any()


def test_packing_keeps_wasteful_weights_at_their_own_size(random, each_context):
    a, b = codes(random, (70_000, 1, 2), np.uint8), codes(random, (70_000, 2, 4), np.int8)
    for source in (b, swapped_matrices(b)):
        packed = clq.pack(source)
        assert _core.buffer_size(packed._view.buffer) < 2 * b.nbytes
        assert_same(packed.numpy(), b)
    assert_same(clq.pack(packed).numpy(), b)
    assert held_bytes(clq.matmul, a, packed) < 2 * own_bytes(a, b)
    assert_as_reference("matmul", a, packed, a_zero_point=7)
    assert_as_reference("matmul", a, packed, accumulator=SATURATING)


def test_a_layer_with_one_output_holds_little(random):
    weight, x = floats(random, (1, LONG)), floats(random, (1, LONG))
    layer = clq.Linear(weight)
    assert held_bytes(layer, x) < 3 * x.nbytes
    assert_same(layer(x), clq.reference.Linear(weight)(x))
    weights = codes(random, (1, LONG), np.int8)
    assert held_bytes(clq.fully_connected_hybrid, x, weights, 0.5) < 3 * x.nbytes
