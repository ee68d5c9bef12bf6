"""Vectors, narrow matrices and batches of tiny ones skip a variant's tiles and keep its bits."""

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_as_reference, assert_same, swapped_matrices
from tests.support.skinny import TINY_BATCHES, kernels_of

SKINNY = "gemm/skinny.cl"


def on_tensor_cores(dtype):
    return dtype == "float16" and "nvidia_ampere" in clq.variants(clq.gemm)


@pytest.mark.parametrize("shapes", TINY_BATCHES, ids=str)
def test_tiny_batches_of_whole_numbers_are_exact(random, each_context, shapes):
    a, b = (random.integers(-4, 5, shape).astype(np.float32) for shape in shapes)
    b[7, 0, 0] = np.nan  # its neighbours' vectors may read it, but must not keep it
    c = random.integers(-4, 5, b.shape[-1]).astype(np.float32)
    for weights in (b, swapped_matrices(b)):
        assert SKINNY in kernels_of(clq.gemm, a, weights)
        assert_as_reference("gemm", a, weights, c, alpha=0.5, beta=2)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_product_has_the_same_bits_alone_and_in_a_batch(random, each_context, dtype):
    a, b = (random.standard_normal((1030, *shape)).astype(dtype) for shape in ((2, 600), (600, 3)))
    assert (SKINNY in kernels_of(clq.gemm, a, b)) != on_tensor_cores(dtype)
    assert SKINNY not in kernels_of(clq.gemm, a[:20], b[:20])
    assert_same(clq.gemm(a, b)[:20], clq.gemm(a[:20], b[:20]))


def test_a_cpu_spares_a_long_vector(random):
    if clq.current_context().device.kind != "cpu":
        pytest.skip("on a GPU, one item would walk the whole vector")
    a = random.integers(-2, 3, 1 << 19).astype(np.float32)
    assert kernels_of(clq.gemm, a, a) == [SKINNY]
    assert clq.gemm(a, a) == a.astype(np.int64) @ a.astype(np.int64)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 768, 2304), (16, 3072, 768), (512, 512, 512)])
def test_ordinary_shapes_keep_their_variant(each_context, m, k, n):
    a, b = np.zeros((m, k), np.float32), np.zeros((k, n), np.float32)
    assert SKINNY not in kernels_of(clq.gemm, a, b)
