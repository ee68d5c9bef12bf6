"""The variants that have never run on their chips, with their instructions emulated.

Building programs is nearly all the cost, so each variant gets five. `--emulate-all` gives them
every other test as well, and so does a device that has the instruction.
"""

import clquant as clq
import numpy as np
import pytest
from support import SIGN_PAIRS, any_layout, assert_same, assert_twins, codes, simulated
from variant_files import UNTRIED, kind_for, variant_files


@pytest.fixture(scope="module")
def contexts():
    """With no optimizer and no binaries for the disk cache, PoCL builds five times as fast."""
    if clq.current_context().device.kind != "cpu":
        pytest.skip("only a CPU emulates")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clq._installation, "cache_folder", lambda: b"")
        return {kind: type(simulated(kind))() for kind in ("cpu", "gpu")}


@pytest.fixture
def emulating(contexts, monkeypatch, name):
    if kind_for(name) == "gpu":  # some builds of PoCL 5 abort on a CPU's kernels, unoptimized
        monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
    return contexts[kind_for(name)]


def ragged_products(random, name, types):
    for m, k, n in [(1, 1, 1), (131, 70, 5), (6, 270, 133), (3, 48, 2), (2, 0, 3)]:
        a, b = codes(random, (m, k), types[0]), codes(random, (k, n), types[1])
        assert_twins("matmul", any_layout(random, a), any_layout(random, b), variant=name)


def extreme_products(name, types):
    a, b = (
        np.array([[np.iinfo(each).min] * 64, [np.iinfo(each).max] * 64], each) for each in types
    )
    assert_twins("matmul", a, b.T, variant=name)


def batches_with_a_stage(random, name):
    a, b = codes(random, (2, 1, 19, 100), np.uint8), codes(random, (2, 100, 37), np.int8)
    result = assert_twins(
        "matmul",
        a,
        clq.pack(b, variant=name),
        a_zero_point=codes(random, (2, 2, 19), np.uint8),
        b_zero_point=codes(random, 37, np.int8),
        bias=codes(random, 37, np.int16),
        output=clq.Requantize(10 ** random.uniform(-4, -3, 37), zero_point=-3),
        variant=name,
    )
    assert len(np.unique(result)) > 100


def a_sum_that_wraps(name):
    a = np.full((1, 33026), 255, np.uint8)
    wrapped = clq.matmul(a, a.T, accumulator=clq.Accumulator(32, "wrap"), variant=name)
    assert_same(wrapped, np.int32([[255 * 255 * 33026 - 2**32]]))


@pytest.mark.parametrize("name", variant_files("matmul", UNTRIED))
def test_matmul(random, emulating, name):
    with emulating:
        for types in SIGN_PAIRS:
            ragged_products(random, name, types)
            extreme_products(name, types)
        batches_with_a_stage(random, name)
        if name != "amd_sdot4":  # too slow for its tile; test_foreign_builds.py looks for clamping
            a_sum_that_wraps(name)


@pytest.mark.parametrize("name", variant_files("sums", UNTRIED))
def test_row_sums(random, emulating, name):
    with emulating:
        for dtype in ("int8", "uint8"):
            for shape in [(1, 1), (300, 3), (3, 2, 64), (2, 20001)]:
                assert_twins("row_sums", codes(random, shape, dtype), variant=name)
