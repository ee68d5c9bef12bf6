"""Drivers, contexts, caches and processes. Most need a process of their own."""

import ctypes.util
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_as_reference, codes, output_of, run_python, start_python

SUM = "print(clq.column_sums(np.int8([[1, 2], [3, 4]])).tolist())"
NAMES = "print(sorted(device.name for device in clq.devices()))"


def test_the_default_device_is_a_gpu_if_there_is_one():
    kinds = {device.kind for device in clq.devices()}
    default = run_python("print(clq.current_context().device.kind)", CLQUANT_DEVICE="")
    assert default == ("gpu" if "gpu" in kinds else "cpu")
    if "gpu" not in kinds:
        with pytest.raises(clq.NoDeviceError, match="'gpu'"):
            clq.Context("gpu")


def test_ways_to_name_a_device():
    device = clq.devices()[-1]
    for name in (device, len(clq.devices()) - 1, device.name[2:].upper()):
        assert clq.Context(name).device.name == device.name
    assert clq.Context(device.kind).device.kind == device.kind
    for name in (99, -1, "no such chip"):
        with pytest.raises(clq.NoDeviceError, match="Choose from 0: "):
            clq.Context(name)
    with pytest.raises(TypeError, match="device must be"):
        clq.Context(1.5)


def test_the_variable_and_set_device_choose_the_default():
    script = """
        try:
            clq.current_context()
        except clq.NoDeviceError as error:
            print(error)
        clq.set_device(0)
        first = clq.current_context()
        clq.set_device(0)
        print(first is clq.current_context() and first.device == clq.devices()[0])
    """
    output = run_python(script, CLQUANT_DEVICE="7000")
    assert "CLQUANT_DEVICE='7000'" in output
    assert output.endswith("True")


def test_a_context_is_entered_for_one_thread():
    default = clq.current_context()
    with clq.Context() as entered, ThreadPoolExecutor(1) as pool:
        assert clq.current_context() is entered
        assert pool.submit(clq.current_context).result() is default
    assert clq.current_context() is default


def test_threads_share_a_context(each_context):
    def work(seed):
        random = np.random.default_rng(seed)
        with each_context:
            for size in random.integers(1, 90, 25):
                a = codes(random, (size, 40), np.int8)
                assert_as_reference("matmul", clq.to_device(a) if size % 2 else a, a.T)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_other_threads_run_while_a_call_waits():
    script = """
        import sys, threading
        a = np.ones((2000, 2000), np.int8)
        clq.matmul(a, a)
        sys.setswitchinterval(1000)  # so the GIL changes hands only when it is released
        calling, seen = False, []
        go = threading.Event()
        thread = threading.Thread(target=lambda: (go.wait(), seen.append(calling)))
        thread.start()
        go.set()
        calling = True
        clq.matmul(a, a)
        calling = False
        thread.join()
        print(seen)
    """
    assert run_python(script) == "[True]"


def test_import_touches_no_driver_and_no_torch():
    script = """
        import sys
        clq.reference.quantize([1.0], 1)
        clq.validate(clq.row_sums, clq.Spec(3, np.int8))
        loaded = open("/proc/self/maps").read().lower()
        print([name for name in ("opencl", "pocl") if name in loaded], "torch" in sys.modules)
    """
    assert run_python(script) == "[] False"


def test_with_no_driver():
    script = """
        print(clq.devices(), clq.reference.row_sums(np.int8([1, 2])))
        try:
            clq.row_sums(np.int8([1, 2]))
        except clq.NoDeviceError as error:
            print(error)
    """
    output = run_python(script, CLQUANT_DRIVERS="libno-such-driver.so")
    assert output.startswith("[] 3")
    assert "[pocl]" in output


def test_a_driver_that_the_loader_does_not_list(tmp_path):
    if not ctypes.util.find_library("pocl"):
        pytest.skip("needs PoCL installed as a system library")
    hidden = {"OCL_ICD_VENDORS": tmp_path, "CLQUANT_DRIVERS": "", "CLQUANT_DEVICE": "cpu"}
    assert run_python(SUM, **hidden) == "[4, 6]"


def test_no_device_is_listed_twice():
    names = [
        (device.name, device.driver_version) for device in clq.devices() if device.kind == "cpu"
    ]
    assert len(names) == len(set(names))


def test_a_forked_child_gets_an_error():
    script = """
        import multiprocessing
        array = clq.to_device(np.int8([[1, 2]]))
        clq.row_sums(array)

        def child():
            calls = [array.numpy, lambda: clq.row_sums(array), clq.Context, array.context.finish,
                     lambda: clq.empty(1, np.int8), lambda: clq.Linear([[1.0]])]
            for call in calls:
                try:
                    call()
                except clq.DeviceError as error:
                    print("spawn" in str(error), end=" ", flush=True)

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        print(process.exitcode, clq.row_sums(array).numpy())
    """
    assert run_python(script) == "True " * 6 + "0 [3]"


def test_signal_handlers_survive():
    script = f"""
        import signal
        for number in (signal.SIGUSR1, signal.SIGTERM):
            signal.signal(number, lambda *_: print("handled"))
        {SUM}
        signal.raise_signal(signal.SIGUSR1)
        signal.raise_signal(signal.SIGTERM)
    """
    assert run_python(script).split("\n") == ["[4, 6]", "handled", "handled"]


def test_exit_with_work_in_flight(tmp_path):
    script = "kept = clq.column_sums(clq.to_device(np.ones((999, 999), np.uint8))); print('left')"
    assert run_python(script, CLQUANT_CACHE=tmp_path / "ours", POCL_CACHE_DIR=tmp_path) == "left"


def test_the_disk_cache_is_used_and_survives_damage(tmp_path):
    assert run_python(SUM, CLQUANT_CACHE=tmp_path) == "[4, 6]"
    (entry,) = tmp_path.iterdir()
    inode = entry.stat().st_ino
    assert run_python(SUM, CLQUANT_CACHE=tmp_path) == "[4, 6]"
    assert entry.stat().st_ino == inode

    whole = entry.read_bytes()
    flipped = whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]
    for damaged in (whole[: len(whole) // 2], b"", flipped, b"\xff" * 100):
        entry.write_bytes(damaged)
        assert run_python(SUM, CLQUANT_CACHE=tmp_path) == "[4, 6]"
        assert entry.read_bytes() != damaged


def test_the_disk_cache_drops_what_was_used_longest_ago(tmp_path):
    assert run_python(SUM, CLQUANT_CACHE=tmp_path) == "[4, 6]"
    (used,) = tmp_path.iterdir()
    names = ["tuning.json", "0" * 16 + ".Draft1", "1" * 16 + ".bin", "2" * 16 + ".bin"]
    for age, name in enumerate(reversed(names), 1):
        (tmp_path / name).write_bytes(bytes(1 << 20))
        os.utime(tmp_path / name, (1e9 - age, 1e9 - age))
    os.utime(used, (0, 0))
    script = f"{SUM}; clq.scale_factor(np.ones(3, np.float32))"
    assert run_python(script, CLQUANT_CACHE=tmp_path, CLQUANT_CACHE_LIMIT=1.9) == "[4, 6]"
    left = {entry.name for entry in tmp_path.iterdir()}
    assert len(left) == 4
    assert left > {used.name, names[0], names[-1]}


def test_eight_processes_on_an_empty_cache(tmp_path):
    caches = {"CLQUANT_CACHE": tmp_path / "ours", "POCL_CACHE_DIR": tmp_path / "pocl"}
    processes = [start_python(SUM, **caches) for _ in range(8)]
    assert [output_of(process) for process in processes] == ["[4, 6]"] * 8
    assert [entry.suffix for entry in (tmp_path / "ours").iterdir()] == [".bin"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux claims a program")
def test_a_process_waits_for_a_program_that_another_is_building(tmp_path):
    import fcntl

    run_python(SUM, CLQUANT_CACHE=tmp_path)
    (entry,) = tmp_path.resolve().iterdir()
    finished, claim = entry.rename(tmp_path / "finished"), entry.with_suffix(".locked")
    built_by_another = finished.stat().st_ino
    with claim.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = start_python(SUM, CLQUANT_CACHE=tmp_path)
        while str(claim) not in open_files_of(process):
            assert process.poll() is None
            time.sleep(0.02)
        finished.rename(entry)
    assert output_of(process) == "[4, 6]"
    assert [each.stat().st_ino for each in tmp_path.iterdir()] == [built_by_another]


def open_files_of(process):
    try:
        return [os.readlink(each) for each in Path(f"/proc/{process.pid}/fd").iterdir()]
    except FileNotFoundError:  # one was closed meanwhile
        return []


def test_a_cache_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    blocked = {
        "XDG_CACHE_HOME": tmp_path / "file" / "cache",
        "CLQUANT_CACHE": "",
        "POCL_CACHE_DIR": "",
    }
    in_flight = "kept = clq.scale_factor(clq.to_device(np.ones(3, np.float32)))"
    assert run_python(f"{SUM}; {in_flight}", TMPDIR=tmp_path, **blocked) == "[4, 6]"
    assert [entry.name for entry in tmp_path.iterdir()] == ["file"]


@pytest.fixture
def pocl_with_flags(tmp_path):
    """Runs a script on a PoCL whose compiler has been given extra flags."""
    if not any("x86_avx2" in device.features for device in clq.devices()):
        pytest.skip("needs PoCL on a processor with AVX2")
    return lambda flags, script: run_python(
        script,
        CLQUANT_DEVICE="cpu",
        CLQUANT_CACHE=tmp_path / "ours",
        POCL_CACHE_DIR=tmp_path / "pocl",
        POCL_EXTRA_BUILD_FLAGS=flags,
    )


@pytest.mark.parametrize(
    ("environment", "pinned"),
    [
        ({}, True),
        ({"POCL_AFFINITY": "0"}, False),
        ({"POCL_MAX_PTHREAD_COUNT": "1", "POCL_CPU_MAX_CU_COUNT": "1"}, False),
    ],
)
def test_a_cpu_drivers_threads_get_a_processor_each(environment, pinned):
    allowed = sorted(os.sched_getaffinity(0))
    if not ctypes.util.find_library("pocl") or not 1 < len(allowed) == os.cpu_count():
        pytest.skip("needs the system's PoCL, and all of several processors")
    script = """
        import os
        clq.devices()
        masks = [os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task")]
        print(sorted(mask.pop() for mask in masks if len(mask) == 1), len(os.sched_getaffinity(0)))
    """
    output = run_python(script, CLQUANT_DRIVERS="libpocl.so.2", **environment)
    assert output == f"{allowed * pinned} {len(allowed)}"


def test_a_build_error_carries_the_log(pocl_with_flags):
    script = """
        try:
            clq.column_sums(np.int8([[1, 2], [3, 4]]))
        except clq.BuildError as error:
            print("reduce/column_sums.cl" in str(error), "error" in error.log)
        print(clq.quantize([2.0], 1))
    """
    assert pocl_with_flags("-Dtile_height=7", script) == "True True\n[2]"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-Dpairs=7", "clBuildProgram failed"),
        ("-D__builtin_ia32_pmaddwd128=__builtin_ia32_pmulhw128", "wrong answer"),
    ],
)
def test_a_faulty_variant_is_set_aside_with_a_warning(pocl_with_flags, flags, cause):
    script = """
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            print(clq.row_sums(np.int8([1, 2])), clq.variants(clq.row_sums), len(caught))
        print(caught[0].message)
        try:
            clq.row_sums(np.int8([1, 2]), variant="x86_avx2")
        except clq.DeviceError as error:
            print(error)
    """
    output = pocl_with_flags(flags, script)
    assert output.startswith("3 ['portable'] 1\nclquant: the x86_avx2 variant is set aside")
    assert cause in output
    assert "failed its known-answer check" in output
