"""Hopper's own instruction against the emulation of its rule, bit for bit."""

import clquant as clq
import numpy as np
import pytest

from tests.support.float_products import DATA, E4M3, FP8, WIDE, assert_same_bits, extreme, normal

BY_ROW_BLOCKS = clq.Format("fp8_block", group_rows=1)
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*encountered in:RuntimeWarning")


@pytest.fixture(autouse=True)
def _on_hopper():
    if "nvidia_wgmma" not in clq.current_context().device.features:
        pytest.skip("the device lacks nvidia_wgmma")


def assert_as_emulated(a, b, interval=None, dtype="float32", **options):
    options |= {"accumulator": clq.TensorCore("h100", promote_every=interval), "dtype": dtype}
    plan = clq.configure(clq.gemm, a, b, **options)
    assert plan.launches[-1].kernel == "gemm/nvidia_wgmma.cl"
    assert_same_bits(plan.run(), clq.gemm(a, b, variant="portable", **options))


@pytest.mark.parametrize(("a_type", "b_type"), WIDE + FP8)
@pytest.mark.parametrize("interval", [None, 128])
def test_every_kind_of_value(random, a_type, b_type, interval):
    for data in DATA:
        a, b = data(random, (70, 300), a_type), data(random, (88, 300), b_type).T
        assert_as_emulated(a, b, interval)


@pytest.mark.parametrize("dtype", [E4M3, "bfloat16"])
@pytest.mark.parametrize("interval", [None, 96])
def test_a_starting_sum(random, dtype, interval):
    for data in DATA:
        a, b = data(random, (70, 200), dtype), data(random, (200, 88), dtype)
        for start in (extreme, normal):
            assert_as_emulated(a, b, interval, initial=start(random, (70, 88), "float32"))


@pytest.mark.parametrize("interval", [None, 128, 256])
@pytest.mark.parametrize("shape", [(1, 1, 1), (2500, 650, 3001), (4096, 512, 4096)])
def test_large_and_ragged_shapes(random, interval, shape):
    rows, depth, columns = shape
    a, w = normal(random, (rows, depth), E4M3), normal(random, (columns, depth), E4M3)
    assert_as_emulated(a, w.T, interval, "bfloat16", c=np.ones(columns), beta=0.5, alpha=0.3)


@pytest.mark.parametrize("shape", [(70, 300, 200), (4096, 384, 4000)])
@pytest.mark.parametrize("formats", [(E4M3, E4M3), (BY_ROW_BLOCKS, "fp8_block")], ids=str)
def test_scales_by_row_and_by_block(random, shape, formats):
    rows, depth, columns = shape
    a, w = (
        clq.reference.encode(normal(random, (lines, depth), "f4"), format)
        for lines, format in zip((rows, columns), formats, strict=True)
    )
    assert_as_emulated(a, w.T, 128, "bfloat16")
    promoted = clq.TensorCore("h100", promote_every=128)
    assert_same_bits(
        clq.gemm(a, w.T, dtype="bfloat16"), clq.gemm(a, w.T, accumulator=promoted, dtype="bfloat16")
    )
