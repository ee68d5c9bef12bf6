"""Calls that are too large for the device, which here is PoCL made to look small."""

import os

import pytest

from tests.support import run_python, stand_in_driver


@pytest.fixture(scope="module")
def on_a_small_device(tmp_path_factory):
    driver = stand_in_driver("posing_driver", tmp_path_factory.mktemp("driver"))
    return lambda call, largest_buffer, memory: run_python(
        f"from tests.support import small_device; small_device.{call}",
        timeout=3600,
        CLQUANT_DRIVERS=driver,
        CLQUANT_DEVICE="",
        CLQUANT_CACHE=os.devnull,
        POSE_1010=largest_buffer.to_bytes(8, "little").hex(),
        POSE_101F=memory.to_bytes(8, "little").hex(),
    )


def test_products_and_rows_go_in_parts(on_a_small_device, endure):
    on_a_small_device(f"products_and_rows({endure})", 1 << 16, 1 << 20)


def test_the_context_outlives_a_full_device(on_a_small_device):
    on_a_small_device("filled()", 1 << 18, 1 << 20)


def test_an_arena_has_several_banks_or_does_not_fit(on_a_small_device):
    on_a_small_device("graphs()", 1 << 18, 1 << 20)


def test_every_operator_is_right_in_parts_or_refuses(on_a_small_device, endure):
    """All of them build many programs, so the quick form takes three."""
    quick = {128: ["nn.max_pool2d"], 512: ["nn.add"], 2048: ["gemm"]}
    calls = {size: f"operators({size}, {None if endure else quick[size]})" for size in quick}
    cut = " ".join(on_a_small_device(call, size, 1 << 20) for size, call in calls.items())
    # The other examples are too small to cut, or need one larger buffer.
    others = ["acl.gemm", "acl.gemmlowp", "nn.mean"] * endure
    assert set(cut.split()) >= {"gemm", "nn.add", "nn.max_pool2d", *others}
