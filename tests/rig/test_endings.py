"""However the command ends, its exit code and its files tell the truth."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from clquant.rig._command import main

from tests.support import stand_in_driver

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and /dev")
COMMAND = [sys.executable, "-m", "clquant"]
TINY = "quantize_rows:21x37"
WITH_REPORTS = ["doctor", "conform --filter=nn.pad --jobs=1", f"bench {TINY}", f"tune {TINY}"]
PASSED = json.dumps({"exit_code": 0, "error": None, "digest": "0" * 32, "results": []})


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("report.json").write_text(PASSED)


def report():
    return json.loads(Path("report.json").read_text())


def in_a_shell(line, prefix=(), **environment):
    script = [*prefix, "sh", "-c", f'exec "$@" {line}', "sh", *COMMAND]
    return subprocess.run(
        script, env=os.environ | environment, capture_output=True, encoding="latin-1", timeout=300
    )


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return stand_in_driver("misbehaving_driver", tmp_path_factory.mktemp("driver"))


def stopped(line, by, driver, hangs_in):
    """Signals the whole group, as a terminal does, once the driver has begun to hang."""
    scratch, mark = Path("scratch").absolute(), Path("hanging").absolute()
    scratch.mkdir()
    settings = {"CLQUANT_DRIVERS": driver, "CLQUANT_DEVICE": "", "TMPDIR": scratch}
    settings |= {"FAULT": "hang", "FAULT_IN": hangs_in, "FAULT_MARK": mark}
    settings |= {"CLQUANT_DIRECT_CALLS": "off"}
    with subprocess.Popen(
        [*COMMAND, *line.split(), "--json=report.json"],
        env=os.environ | settings,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: by == signal.SIGKILL or signal.signal(by, signal.SIG_DFL),
    ) as process:
        try:
            while not mark.exists():  # the command's own time-out bounds this
                assert process.poll() is None
                time.sleep(0.02)
            (os.kill if by == signal.SIGKILL else os.killpg)(process.pid, by)
            errors = process.communicate(timeout=60)[1]  # which also waits for the workers to end
        finally:
            process.kill()
    assert process.returncode == -by
    assert report()["exit_code"] == 128 + by
    assert "Traceback" not in errors
    assert not list(scratch.glob("clquant-*"))


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT", "SIGHUP"])
def test_a_stopped_conform_leaves_no_pass_and_keeps_the_cases_so_far(driver, name):
    Path("report.xml").write_text('<testsuites><testsuite errors="0"/></testsuites>')
    line = "conform --filter=column_sums/tails --filter=nn.mean --jobs=1 --junit=report.xml"
    stopped(line, signal.Signals[name], driver, hangs_in="nn/mean.cl")
    so_far = [] if name == "SIGKILL" else [("column_sums/tails@portable", "passed")]
    assert [(run["id"], run["status"]) for run in report()["runs"]] == so_far
    assert report()["digest"] is None
    assert ("killed" if name == "SIGKILL" else name) in report()["error"]
    suite = ElementTree.parse("report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("errors")) == (str(len(so_far) + 1), "1")


def test_a_killed_doctor_leaves_no_pass(driver):
    stopped("doctor", signal.SIGKILL, driver, hangs_in="reduce/column_sums.cl")


def interrupt(*_, **__):
    raise KeyboardInterrupt


def test_a_stopped_bench_keeps_its_times_and_the_baseline_that_it_replaces(monkeypatch):
    line = f"bench {TINY} quantize_rows:5x37 --seconds=0 --tolerance=1e6 --json=report.json"
    assert main(line.split()) == 0
    times = [each["seconds"] for each in report()["results"]]
    again = [*line.split(), "--baseline=report.json"]
    with monkeypatch.context() as patch:
        timers = iter([lambda: [1.0], interrupt])
        patch.setattr("clquant.rig._bench._timed", lambda *_: next(timers)())
        assert main(again) == report()["exit_code"] == 130
    assert report()["results"] is None
    assert [each["workload"] for each in report()["results_so_far"]] == [TINY]
    assert main(again) == 0
    assert [each["baseline_seconds"] for each in report()["results"]] == times


def test_a_report_without_results_is_no_baseline(capsys):
    assert main(["bench", TINY, "--device=99", "--json=report.json"]) == report()["exit_code"] == 3
    assert main(["bench", TINY, "--baseline=report.json"]) == 2
    assert "has no results, since no device matches 99" in capsys.readouterr().err


@pytest.mark.parametrize("line", [*WITH_REPORTS, "replay nn.pad/tails"])
def test_a_bad_setting_is_bad_usage(line, monkeypatch, capsys):
    monkeypatch.setenv("CLQUANT_CACHE_LIMIT", "plenty")
    has_report = line in WITH_REPORTS
    assert main([*line.split(), *["--json=report.json"] * has_report]) == 2
    assert "CLQUANT_CACHE_LIMIT" in capsys.readouterr().err
    assert not has_report or "plenty" in report()["error"]


@pytest.mark.parametrize("line", WITH_REPORTS)
def test_a_fault_in_clquant_is_not_a_wrong_result(line, monkeypatch, capsys):
    monkeypatch.setattr("clquant.rig._worker.Worker.start", lambda *_, **__: 1 / 0)
    monkeypatch.setattr("clquant.rig._workloads.Workload.prepared", lambda _: 1 / 0)
    assert main([*line.split(), "--json=report.json"]) == report()["exit_code"] == 2
    assert "clquant itself failed in test_endings.py, line" in capsys.readouterr().err


@pytest.fixture
def unprivileged():
    """The start of a command line that holds root, too, to the permissions of files."""
    if os.geteuid():
        return []
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
    Path("probe").mkdir(0)
    if (
        not shutil.which("setpriv")
        or subprocess.run([*prefix, "test", "!", "-r", "probe"]).returncode
    ):
        pytest.skip("needs setpriv, since root may enter any folder")
    return prefix


@pytest.mark.parametrize(
    "line",
    [
        *(f"{each} --json=shut/x" for each in WITH_REPORTS),
        "conform --filter=nn.pad --junit=shut/x",
        "conform --filter=nn.pad --save=shut/x",
        "bench --baseline=shut/x",
        "replay shut/x",
        "replay nn.pad/tails --export=shut/x",
    ],
)
def test_a_folder_that_cannot_be_entered(line, unprivileged):
    Path("shut").mkdir(0)
    ended = in_a_shell(line, unprivileged)
    Path("shut").chmod(0o700)
    (message,) = ended.stderr.splitlines()
    assert (ended.returncode, "shut/x" in message, "Permission denied" in message) == (
        2,
        True,
        True,
    )
    assert "driver" not in ended.stdout  # no work was begun


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--junit=.", "cannot write .: Is a directory"),
        ("--junit=./report.json", "--json and --junit both name"),
        ("--save=report.json", "cannot write in report.json"),
        ("--junit=/dev/full", "cannot write /dev/full: No space left"),
    ],
)
def test_one_bad_target_fails_the_other_report_too(options, words, capsys):
    line = f"conform --filter=nn.pad --jobs=1 --json=report.json {options}"
    assert main(line.split()) == 2
    assert words in capsys.readouterr().err
    assert words in Path("report.json").read_text()


def test_a_pipe_gets_one_report():
    ended = in_a_shell(f"bench {TINY} --seconds=0 --json=/dev/stderr")
    assert ended.returncode == json.loads(ended.stderr)["exit_code"] == 0


def test_a_path_that_the_terminal_cannot_show():
    ended = in_a_shell("replay nn.pad/tails --export=向量", PYTHONIOENCODING="cp1252")
    assert (ended.returncode, ended.stderr) == (0, "")
    assert r"golden vectors are in \u5411\u91cf" in ended.stdout
    assert Path("向量/vectors.json").exists()
    ended = in_a_shell(f"tune {TINY}", PYTHONIOENCODING="cp1252", CLQUANT_TUNING="向量/t.json")
    assert (ended.returncode, Path("向量/t.json").exists()) == (0, True)


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_streams(closed):
    ended = in_a_shell(f"conform --filter=nn.pad --jobs=1 --json=report.json {closed}")
    assert (ended.returncode, report()["counts"]) == (0, {"passed": 1})


@pytest.mark.parametrize("line", ["--help", "conform --list", "replay nn.pad/tails --export=."])
def test_an_output_that_is_full(line):
    ended = in_a_shell(f"{line} >/dev/full", PYTHONUNBUFFERED="")
    (message,) = ended.stderr.splitlines()
    assert (ended.returncode, "cannot write the standard output" in message) == (2, True)


def test_a_complaint_that_cannot_be_written_keeps_its_code():
    assert in_a_shell("replay nothing 2>/dev/full").returncode == 2


def test_tune_refuses_to_lose_winners(monkeypatch, capsys):
    damaged = '{"version": 1, "devices": {\n"d": {},\n}}'
    Path("winners.json").write_text(damaged)
    monkeypatch.setenv("CLQUANT_TUNING", "winners.json")
    assert main(["tune", TINY]) == 2
    assert "line 2, column 8: Illegal trailing comma" in capsys.readouterr().err
    assert main(["tune", TINY, "--json=winners.json"]) == 2
    assert Path("winners.json").read_text() == damaged


def exported(name, *options):
    assert main(["replay", name, "--export=vectors", *options]) == 0
    return {each.name for each in Path("vectors").iterdir()}


def test_an_export_leaves_nothing_of_another_case():
    assert {"vectors.h", "b.npy", "b.hex"} < exported("column_sums/tails")
    Path("vectors/mine.npy").touch()
    arrays = {"a.npy", "expected_0.npy"}
    assert exported("row_sums/tails", "--format=npy") == {"mine.npy", "vectors.json", *arrays}
    assert exported("row_sums/tails", "--format=c") > {"vectors.h", *arrays}


def test_an_export_that_is_cut_short_has_no_index(capsys):
    exported("column_sums/tails")
    Path("vectors/a.hex").mkdir()
    assert main(["replay", "row_sums/tails", "--export=vectors"]) == 2
    assert "a.hex" in capsys.readouterr().err
    assert not Path("vectors/vectors.json").exists()
