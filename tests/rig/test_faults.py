"""The command, on a driver that misbehaves."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from clquant.rig._command import main

from tests.support import stand_in_driver

CASE = "column_sums/tails"


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return stand_in_driver("misbehaving_driver", tmp_path_factory.mktemp("driver"))


@pytest.fixture
def command(driver, tmp_path, monkeypatch):
    """Gives the exit code, and the report if there is one. Only workers load the driver."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLQUANT_DRIVERS", str(driver))
    monkeypatch.setenv("CLQUANT_DIRECT_CALLS", "off")  # the faults are in the driver's launches
    monkeypatch.delenv("CLQUANT_DEVICE", raising=False)

    def run(line, **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        if line.startswith("replay"):
            return main(line.split()), None
        jobs = ["--jobs=1"] if line.startswith("conform") else []
        code = main([*line.split(), *jobs, "--json=report.json"])
        report = json.loads(Path("report.json").read_text())
        assert report["exit_code"] == code
        return code, report

    return run


@pytest.mark.parametrize(
    ("fault", "code", "status", "words"),
    [
        ("flip", 1, "wrong", "1 of 483 values of result 0 are wrong; at [0, 0]"),
        ("overrun", 1, "wrong", "1 bytes were written past the end of result 0, from offset 1932"),
        ("build", 1, "error", "this compiler is young"),
        ("crash", 4, "crash", "signal 11 (Segmentation fault)\nthe driver's last words"),
        ("hang", 4, "timeout", "no answer in 1 s"),
    ],
)
def test_a_fault_is_caught_and_its_case_replays(command, capsys, fault, code, status, words):
    limit = " --timeout=1" * (fault == "hang")
    shrink = 60 * (fault == "flip")
    line = f"conform --filter={CASE} --junit=report.xml --shrink={shrink}{limit}"
    observed, report = command(line, FAULT=fault, FAULT_IN="reduce/column_sums.cl")
    (run,) = report["runs"]
    assert (observed, run["id"], run["status"]) == (code, f"{CASE}@portable", status)
    assert words in run["message"]
    (entry,) = ElementTree.parse("report.xml").find(".//testcase")
    assert entry.tag == ("failure" if status == "wrong" else "error")
    assert words in entry.text

    with zipfile.ZipFile(run["file"]) as archive:
        saved = json.loads(archive.read("case.json"))
        program = saved["programs"][0]
        assert b'#line 1 "reduce/column_sums.cl"' in archive.read(program["source"])
    assert program["options"].startswith("-cl-std=CL1.2 ")
    assert "-DCODE=dtype_uint8" in program["options"]
    assert saved["arguments"]["b"]["shape"] == ([1, 1, 2] if shrink else [3, 19, 161])
    assert len(saved["observed"]) == (status == "wrong")

    capsys.readouterr()
    assert command(f"replay {run['file']}{limit}")[0] == code
    assert f"{status.upper()} {CASE}@portable" in capsys.readouterr().out
    if fault == "flip":
        assert command(f"replay {run['file']}", FAULT="")[0] == 0


@pytest.mark.parametrize(("fault", "code"), [("build", 2), ("flip", 1)])
def test_a_full_disk_excuses_a_failed_build_and_no_wrong_value(
    command, monkeypatch, capsys, fault, code
):
    monkeypatch.setattr("clquant._runtime._pocl_cache.lasting_fault", lambda: "the disk is full")
    for line in (f"conform --filter={CASE} --shrink=0", f"replay {CASE}"):
        assert command(line, FAULT=fault, FAULT_IN="reduce/column_sums.cl")[0] == code
        assert ("the disk is full" in capsys.readouterr().err) == (code == 2)


def test_the_doctor_names_a_damaged_tuning_file(command):
    Path("winners.json").write_text('{"version": 1,\n}')
    problems = command("doctor", FAULT="empty", CLQUANT_TUNING="winners.json")[1]["problems"]
    assert "winners.json is not used: line 1, column 14" in problems[-1]["what"]


def test_the_run_goes_on_after_a_crash(command):
    line = f"conform --filter={CASE} --filter=nn.pad --shrink=0"
    code, report = command(line, FAULT="crash", FAULT_IN="reduce/column_sums.cl")
    assert (code, [run["status"] for run in report["runs"]]) == (4, ["crash", "passed"])


def test_a_result_that_is_never_written_is_wrong_throughout(command):
    code, report = command(f"conform --filter={CASE} --shrink=0", FAULT="idle")
    assert code == 1
    assert "483 of 483 values" in report["runs"][0]["message"]


def test_flushing_subnormals_is_no_fault(command):
    code, report = command("conform --filter=dequantize/columns", FAULT="flush")
    assert (code, report["counts"]) == (0, {"passed": 1})
    tiny = "import clquant, numpy; assert clquant.dequantize(numpy.int8([1]), 1e-40) == 0"
    subprocess.run([sys.executable, "-c", tiny], check=True)


def test_a_variant_that_is_set_aside_is_wrong(command):
    line = "conform --filter=gemm/one-float32@cpu_blocks --shrink=0"
    code, report = command(line, FAULT="build", FAULT_IN="gemm/cpu_blocks.cl")
    (run,) = report["runs"]
    assert (code, run["status"]) == (1, "wrong")
    assert "the cpu_blocks variant is set aside" in run["message"]


@pytest.mark.parametrize(("fault", "code"), [("load", 4), ("empty", 3)])
def test_a_driver_that_gives_no_device(command, driver, fault, code):
    observed, report = command(f"conform --filter={CASE} --junit=report.xml", FAULT=fault)
    assert (observed, report["runs"], report["digest"]) == (code, [], None)
    assert ElementTree.parse("report.xml").find("testsuite").get("errors") == "1"

    drivers = f"/nowhere/libgone.so:{__file__}:libm.so.6:{driver}"
    observed, report = command("doctor", CLQUANT_DRIVERS=drivers)
    assert observed == code
    states = ["missing", "unloadable", "not OpenCL", "crash" if fault == "load" else "no devices"]
    assert [each["state"] for each in report["libraries"]] == states
    for name, problem in zip(drivers.split(":"), report["problems"], strict=False):
        assert name in problem["what"]
    assert len({problem["cure"] for problem in report["problems"][:5]}) == 5


@pytest.mark.skipif(sys.platform != "linux", reason="direct calls are made on Linux")
def test_the_doctor_shows_direct_calls_and_blames_them_only_for_their_own_faults(
    command, capsys, monkeypatch, tmp_path
):
    monkeypatch.setattr("clquant.rig._doctor._TABLES", [])
    monkeypatch.setenv("CLQUANT_CACHE", str(tmp_path / "cache"))  # or it notes that there is none
    for setting in ("on", "off"):
        code, report = command("doctor", CLQUANT_DIRECT_CALLS=setting)
        assert (code, report["devices"][0]["direct_calls"]) == (0, setting)
        assert f"direct calls: {setting}" in capsys.readouterr().out
    for fault in ("entry", "build"):
        code, report = command("doctor", CLQUANT_DIRECT_CALLS="on", FAULT=fault)
        (problem,) = report["problems"]
        assert (code, "CLQUANT_DIRECT_CALLS=off" in problem["cure"]) == (1, fault == "entry")
    monkeypatch.setenv("CLQUANT_DIRECT_CALLS", "2")
    assert main(["doctor"]) == 2


def test_the_doctor_names_a_variant_that_is_set_aside(command, capsys, monkeypatch):
    monkeypatch.setattr("clquant.rig._doctor._TABLES", ["gemm"])
    code, report = command("doctor", FAULT="build", FAULT_IN="gemm/cpu_blocks.cl")
    (device,) = report["devices"]
    assert code == 1
    assert report["libraries"][0]["devices"] == [device["name"]]
    assert report["default"] == {"index": 0, "reason": "it is the only device"}
    assert "gemm variants: cpu_blocks (set aside), portable" in capsys.readouterr().out
