"""Short work on PoCL runs in the caller's thread and the crew's, and nothing else shows it."""

import copy
import ctypes
import ctypes.util
import os
import platform
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import clquant as clq
import numpy as np
import pytest
from clquant import _core
from clquant._runtime import _processors

from tests.support import assert_same, codes, run_python, stand_in_driver

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="direct calls are made on Linux")

A = codes(np.random.default_rng(1), (70, 160), np.int8)
B = codes(np.random.default_rng(2), (160, 300), np.uint8)
ON_THE_CPU = {
    "CLQUANT_CACHE": os.devnull,  # filling it would compile each program again
    "CLQUANT_DEVICE": "cpu",
    "CLQUANT_DIRECT_CALLS": "on",
    "POCL_MAX_PTHREAD_COUNT": 2,
    "POCL_CPU_MAX_CU_COUNT": 2,
}


@pytest.fixture
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("CLQUANT_DIRECT_CALLS", "on")
    with clq.Context("cpu") as context:
        yield context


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


def test_a_small_limit_on_stacks_leaves_every_variant_room_in_the_drivers_threads():
    script = """
        import os, resource, sys
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, 1 << 20))
        os.execv(sys.executable, [sys.executable, "-c", sys.argv[1]])
    """
    within_the_limit = """if True:
        import clquant as clq
        from tests.runtime.test_direct_calls import A, B
        from tests.support import assert_same, simulated
        with simulated("cpu"):
            assert_same(clq.matmul(A, B, variant="x86_amx"), clq.reference.matmul(A, B))
        assert_same(clq.matmul(A, B), clq.reference.matmul(A, B))
        print(clq._core.direct_calls_made(clq.current_context()._handle))
    """
    assert run_python(script, within_the_limit, **ON_THE_CPU) == "0"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the modes' bits are x86's")
@pytest.mark.parametrize("mode", [0x4000, 0x8040], ids=["upward", "flushing"])
def test_the_callers_float_mode_is_ignored_and_kept(on_the_cpu, mode):
    library, flags = ctypes.CDLL(ctypes.util.find_library("m")), 0x3F
    x = np.random.default_rng(3).standard_normal((64, 256), np.float32)
    x[::2] *= 1e-39
    expected = clq.reference.quantize_rows(x)
    usual, changed, after = ((ctypes.c_uint32 * 8)() for _ in range(3))  # MXCSR is the last word
    clq.quantize_rows(x)
    library.fegetenv(usual)
    changed[:] = [*usual[:7], usual[7] | mode]
    library.fesetenv(changed)
    try:
        observed = clq.quantize_rows(x)
        library.fegetenv(after)
    finally:
        library.fesetenv(usual)
    assert after[7] | flags == changed[7] | flags
    assert _core.direct_calls_made(on_the_cpu._handle) >= 2
    assert_same(observed, expected)


def test_threads_that_share_the_crew_with_or_without_a_context(on_the_cpu):
    def multiply(seed):
        a = np.roll(A, seed, 0)
        expected = clq.reference.matmul(a, B)
        with clq.Context("cpu") if seed % 2 else on_the_cpu as context:
            packed = clq.pack(B)
            for _ in range(100):
                assert_same(clq.matmul(a, packed), expected)
            return _core.direct_calls_made(context._handle)

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(multiply, range(6))) > 0


CREW = """
        import os, pathlib, signal, sys, threading, time
        from clquant import _core

        def crew():
            tasks = pathlib.Path("/proc/self/task").iterdir()
            return [each for each in tasks if (each / "comm").read_text() == "clquant-crew\\n"]

        def status(thread, name):
            return (thread / "status").read_text().split(name + ":")[1].split()[0]

        def work():
            a, b = np.ones((700, 160), np.int8), np.ones((160, 300), np.uint8)
            assert (clq.matmul(a, b) == 160).all()
"""
has_two_processors = pytest.mark.skipif(_processors.usable() < 2, reason="needs two processors")


@has_two_processors
@pytest.mark.parametrize(
    ("limit", "helpers"),
    [
        ("pass", 1),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", 0),
        ("os.environ.update(POCL_MAX_PTHREAD_COUNT='1', POCL_CPU_MAX_CU_COUNT='1')", 0),
        ("os.environ.update(CLQUANT_DIRECT_CALLS='off')", 0),
    ],
)
def test_the_crew_keeps_to_limits(limit, helpers):
    script = f"""
        {limit}
        work()
        print(len(crew()))
    """
    assert run_python(CREW + script, **ON_THE_CPU) == str(helpers)


@has_two_processors
def test_the_crew_sleeps_takes_no_signals_and_keeps_to_a_later_mask():
    script = """
        first, second = sorted(os.sched_getaffinity(0))[:2]
        work()
        (helper,) = crew()
        deadline = time.monotonic() + 60
        while not all(time.sleep(0.02) or status(helper, "State") == "S" for _ in range(5)):
            assert time.monotonic() < deadline
        if "SigBlk" in (helper / "status").read_text():  # some sandboxes leave it out
            assert int(status(helper, "SigBlk"), 16) >> signal.SIGINT - 1 & 1

        for processor in first, second:
            os.sched_setaffinity(0, [processor])
            work()
        os.sched_setaffinity(int(helper.name), [second])
        for processor in first, second:
            os.sched_setaffinity(0, [processor])
            work()
            assert os.sched_getaffinity(int(helper.name)) == {second}
    """
    run_python(CREW + script, **ON_THE_CPU)


def test_a_fork_ctrl_c_and_the_exit_amid_direct_calls():
    script = """
        def forever():
            while True:
                work()

        work()
        threading.Thread(target=forever, daemon=True).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                try:
                    work()
                except clq.DeviceError:
                    os._exit(0)
                os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        try:
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            forever()
        except KeyboardInterrupt:
            work()
            print(_core.direct_calls_made(clq.current_context()._handle) > 0)
    """
    assert run_python(CREW + script, timeout=120, **ON_THE_CPU) == "True"


def test_a_kernel_stays_loaded_when_the_driver_makes_room_for_others(endure):
    """PoCL keeps 128 libraries, and has one for each size of a kernel's groups."""
    if not endure:
        pytest.skip("it compiles 140 kernels, so it needs --endure")
    pytest.importorskip("pyopencl")
    script = """
        import pyopencl as cl
        cl.get_platforms()  # its loader can use only those objects of PoCL 7 that are made later
        work()
        with clq.Context() as other:
            queue = other.pyopencl_queue()
        kernel = cl.Program(queue.context, "__kernel void nothing() {}").build().nothing
        for size in range(1, 141):
            kernel(queue, (size,), (size,)).wait()
        before = _core.direct_calls_made(clq.current_context()._handle)
        work()
        assert _core.direct_calls_made(clq.current_context()._handle) > before
        print(len({line.split()[-1] for line in open("/proc/self/maps") if "/nothing/" in line}))
    """
    if run_python(CREW + script, **ON_THE_CPU) == "140":
        pytest.skip("this PoCL unloaded nothing")


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000"}, [3]),
        (
            "5:memory:/x\n4:cpu,cpuacct:/hidden",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            [1],
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        ("nonsense", {"cpu.max": ""}, []),
    ],
)
def test_a_control_groups_quota(tmp_path, groups, files, expected):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **named}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(_processors.quotas(tmp_path)) == expected


def test_a_setting_that_is_neither_on_nor_off(monkeypatch):
    monkeypatch.setenv("CLQUANT_DIRECT_CALLS", "2")
    with pytest.raises(ValueError, match="CLQUANT_DIRECT_CALLS must be on or off"):
        clq.Context(launcher="opencl")
