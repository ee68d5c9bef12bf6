"""How a CPU's cores walk a product: rows that stay packed, slices of k, and shares of blocks."""

import ctypes
import os
import subprocess

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_same, codes, run_python, simulated


def exact_product(a, b):
    """Faster than the reference, and float64 holds these sums."""
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int32)


def cpu_with(variant):
    has_it = clq.current_context().device.kind == "cpu" and variant in clq.variants(clq.matmul)
    return clq.current_context() if has_it else simulated("cpu")


@pytest.mark.parametrize("name", ["x86_amx", "x86_avx512_vnni", "x86_avx2"])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((2, 1, 70, 60), (3, 60, 200)),  # rows stay from block to block, and from b to b
        ((3, 33, 200), (3, 200, 130)),  # the same rows of another matrix do not
        ((270, 4200), (4200, 70)),  # the tallest blocks go in slices, and the others whole
        ((1, 300), (300, 200)),
        ((17, 40000), (40000, 130)),  # deeper than any slice
    ],
    ids=str,
)
def test_every_block_that_is_offered(random, name, a_shape, b_shape):
    if clq.current_context().device.kind != "cpu":
        pytest.skip("the default device is no CPU")
    a, b = codes(random, a_shape, np.uint8), codes(random, b_shape, np.int8)
    expected = exact_product(a, b)
    with cpu_with(name):
        plan = clq.configure(clq.matmul, a, clq.pack(b, variant=name), variant=name)
        assert len(plan._whole.choices) > 1
        for choice in plan._whole.choices:
            plan.run()[...] = 0
            plan._set_hints(plan._hints._replace(choice=choice))
            assert_same(plan.run(), expected)


@pytest.mark.parametrize("cores", [5, 70])
def test_more_cores_than_run_at_once_steal_from_each_other(cores):
    """Beyond 63 cores their counters share lines. Each run finds them as the last left them."""
    script = """
        import os
        from tests.matmul.test_cpu_blocks import assert_same, codes, exact_product

        random = np.random.default_rng(0)
        for setting in "on", "off":
            os.environ["CLQUANT_DIRECT_CALLS"] = setting
            with clq.Context("cpu"):
                for m, k, n in [(1, 70, 9000), (3000, 70, 300), (40, 900, 200)] * 3:
                    a, b = codes(random, (m, k), np.uint8), codes(random, (k, n), np.int8)
                    assert_same(clq.matmul(a, clq.pack(b)), exact_product(a, b))
    """
    run_python(
        script, CLQUANT_CACHE=os.devnull, POCL_MAX_PTHREAD_COUNT=cores, POCL_CPU_MAX_CU_COUNT=cores
    )


def test_a_direct_call_keeps_the_callers_tile_shapes(random, tmp_path):
    """Other libraries set them once for each thread."""
    if "x86_amx" not in clq.current_context().device.features:
        pytest.skip("the device lacks AMX")
    source = """
        void set(const void *shapes) { __asm__ volatile("ldtilecfg (%0)" ::"r"(shapes)); }
        void get(void *shapes) { __asm__ volatile("sttilecfg (%0)" ::"r"(shapes) : "memory"); }
    """
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "tiles.so"]
    subprocess.run(command, input=source, text=True, check=True)
    tiles = ctypes.CDLL(str(tmp_path / "tiles.so"))
    a, b = codes(random, (40, 64), np.uint8), codes(random, (64, 64), np.int8)
    one_small_tile = bytes([1, *[0] * 15, 8, *[0] * 31, 2, *[0] * 15])
    for shapes in one_small_tile, bytes(64):
        afterwards = ctypes.create_string_buffer(64)
        tiles.set(shapes)
        observed = clq.matmul(a, b)
        tiles.get(afterwards)
        assert afterwards.raw == shapes
        assert_same(observed, exact_product(a, b))
