"""A failed OpenCL call or allocation is an exception, and the context lives on if it can wait."""

import os
import re

import pytest

from tests.support import ROOT, run_python, stand_in_driver


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return stand_in_driver("failing_driver", tmp_path_factory.mktemp("driver"))


@pytest.fixture
def run_failing(driver, tmp_path):
    """With failures.py imported. Unless calls are direct, all work goes through the driver."""
    return lambda script, direct="off", **environment: run_python(
        script,
        timeout=3600,
        CLQUANT_DRIVERS=driver,
        CLQUANT_DEVICE="",
        CLQUANT_CACHE=tmp_path,
        CLQUANT_DIRECT_CALLS=direct,
        LD_PRELOAD=f"{driver} {os.environ.get('LD_PRELOAD', '')}",
        ASAN_OPTIONS=f"{os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
        **environment,
    )


def test_each_call_and_each_allocation_fails_in_turn(run_failing, endure):
    failed, harmless, held = run_failing(
        f"from tests.support import failures; failures.sweep({endure})"
    ).split("\n")
    header = (ROOT / "csrc/runtime/opencl.h").read_text()
    declared = set(re.findall(r"X\(\d+, [^,]+, (\w+),", header))
    at_loading = {"GetPlatformInfo", "GetDeviceIDs", "GetDeviceInfo"}
    seldom = {"GetKernelWorkGroupInfo", "SetKernelExecInfo", "RetainEvent", "GetProgramBuildInfo"}
    assert set(failed.split()) >= declared - at_loading - seldom | {"malloc", "calloc", "realloc"}
    only_for_the_cache = {"GetProgramInfo"}
    unreported = {name for name in harmless.split() if not name.startswith("Release")}
    assert unreported <= only_for_the_cache
    assert held == "0 0"


def test_the_same_on_the_way_to_a_direct_call(run_failing):
    script = "from tests.support import failures; failures.sweep_direct_calls()"
    assert run_failing(script, direct="on") == "0 0"


def test_planted_faults_are_found(run_failing):
    leak, wrong = run_failing("from tests.support import failures as f; f.planted_faults()").split(
        "\n"
    )
    assert leak.startswith("it holds")
    assert wrong == "Arrays are not equal"


def test_a_query_that_fails_while_drivers_load(run_failing):
    script = "from tests.support import failures; failures.each_query_while_drivers_load()"
    assert set(run_failing(script).splitlines()) == {"[1 2]", "refused"}


def test_memory_that_runs_out_only_at_a_launch(run_failing):
    """As on a driver that gives a buffer its memory at its first use."""
    script = """
        from tests.support import failures
        x = np.arange(2**23, dtype=np.float32).reshape(-1, 64)
        on_device = clq.to_device(x)
        failures.variable("error_code").value = failures.OUT_OF_MEMORY
        (items,) = clq.configure(clq.scale_factor, x).global_size()
        failures.variable("longest_launch").value = items - 1
        try:
            clq.scale_factor(on_device)
        except MemoryError as error:
            print(error)
        print(np.array_equal(clq.scale_factor(x), clq.reference.scale_factor(x)))
    """
    message, in_parts = run_failing(script).split("\n")
    assert re.search(
        r"ALLOCATION_FAILURE.*: 3\d{7} bytes are needed, and the context holds 3", message
    )
    assert in_parts == "True"


@pytest.mark.parametrize(
    "scene", ["a_dropped_queue", "host_arrays", "a_loan", "each_kind_of_wait", "aborted_work"]
)
def test_waits_that_keep_failing_lose_the_context(run_failing, scene):
    pytest.importorskip("pyopencl")
    script = f"from tests.support import lost_contexts; lost_contexts.{scene}(); print('held')"
    assert run_failing(script) == "held"
