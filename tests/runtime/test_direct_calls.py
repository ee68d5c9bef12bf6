"""Short work on PoCL runs in the caller's thread and the crew's, and nothing else shows it."""

import copy
import ctypes
import ctypes.util
import platform
import sys
import threading

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_same, codes, run_python, stand_in_driver

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="direct calls are made on Linux")

A = codes(np.random.default_rng(1), (70, 160), np.int8)
B = codes(np.random.default_rng(2), (160, 300), np.uint8)


def test_only_short_work_on_an_unshared_queue_passes_the_driver_by(tmp_path):
    pytest.importorskip("pyopencl")
    driver = stand_in_driver("failing_driver", tmp_path)
    script = """
        import os
        from tests.support import failures

        def reaches_the_driver(x):
            clq.row_sums(x)
            failures.variable("error_code").value = failures.OUT_OF_RESOURCES
            failures.variable("longest_launch").value = 1
            try:
                np.testing.assert_array_equal(clq.row_sums(x), x.sum(1))
            except clq.DeviceError:
                return True
            finally:
                failures.variable("longest_launch").value = 0
            return False

        x = np.ones((1024, 1024), np.int8)
        print(reaches_the_driver(x))
        clq.current_context().pyopencl_queue()
        print(reaches_the_driver(x))
        os.environ["CLQUANT_DIRECT_CALLS"] = "off"
        with clq.Context():
            print(reaches_the_driver(x))
    """
    printed = run_python(
        script, CLQUANT_DRIVERS=driver, CLQUANT_DEVICE="", CLQUANT_DIRECT_CALLS="on"
    )
    assert printed.split() == ["False", "True", "True"]


@pytest.mark.parametrize("further", [False, True])
def test_a_short_call_follows_work_that_is_in_the_drivers_hands(further):
    """On a few cores the product is too long for a direct call, unlike the copy of its last row."""
    tall = np.tile(A, (800, 1))
    expected = clq.reference.matmul(tall[-1:], B)[:, ::2]
    with clq.Context() as context:
        plan = clq.configure(clq.matmul, clq.to_device(tall), clq.pack(B))
        queue = clq.Queue() if further else None
        for _ in range(3):
            last = plan.run(queue=queue)[-1:, ::2]
            assert_same(copy.copy(last).numpy(), expected)
            last[...] = 0
            context.finish()


def test_a_thread_with_a_small_stack():
    results = []
    usual = threading.stack_size(256 << 10)
    clq.matmul(A, B)
    try:
        thread = threading.Thread(target=lambda: results.append(clq.matmul(A, B)))
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert_same(results[0], clq.reference.matmul(A, B))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the mode's number is x86's")
def test_the_callers_rounding_mode_is_ignored_and_kept():
    upward, library = 0x800, ctypes.CDLL(ctypes.util.find_library("m"))
    x = np.random.default_rng(3).standard_normal((64, 256), np.float32)
    expected = clq.reference.quantize_rows(x)
    clq.quantize_rows(x)
    library.fesetround(upward)
    try:
        observed = clq.quantize_rows(x)
        assert library.fegetround() == upward
    finally:
        library.fesetround(0)
    assert_same(observed, expected)


def test_a_setting_that_is_neither_on_nor_off(monkeypatch):
    monkeypatch.setenv("CLQUANT_DIRECT_CALLS", "2")
    with pytest.raises(ValueError, match="CLQUANT_DIRECT_CALLS must be on or off"):
        clq.Context()
