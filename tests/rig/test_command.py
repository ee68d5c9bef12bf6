"""The command and the fixture, on the default device."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import clquant as clq
import numpy as np
import pytest
from clquant.rig import _cases, _conform, _guards
from clquant.rig._command import main
from clquant.rig._expectation import expectation_of, fingerprint


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exit_code(line):
    try:
        return main(line.split())
    except SystemExit as exit_:
        return exit_.code


def report_of(line, code=0):
    assert exit_code(f"{line} --json report.json") == code
    return json.loads(Path("report.json").read_text())


def test_conform_passes_with_the_references_digest(capsys):
    names = ["row_sums/tails", "column_sums/tails", "quantize_rows/tails", "nn.pad/tails"]
    filters = " ".join(f"--filter {name}" for name in names)
    report = report_of(f"conform {filters} --jobs 2 --junit report.xml")
    ids = [f"{x}@{variant}" for x in names for variant in clq.variants(x.partition("/")[0])]
    assert [(run["id"], run["status"]) for run in report["runs"]] == [(x, "passed") for x in ids]
    assert report["device"]["name"] == clq.current_context().device.name
    entries = [
        {"id": case.id, "fingerprint": fingerprint(expectation_of(case).results)}
        for case in _cases.all_cases()
        if case.id in names
    ]
    assert report["digest"] == _conform.digest_of(entries)
    assert f"digest {report['digest']}" in capsys.readouterr().out
    suite = ElementTree.parse("report.xml").find("testsuite")
    assert [suite.get(x) for x in ("tests", "failures", "errors")] == [str(len(ids)), "0", "0"]
    assert not Path("clquant-failures").exists()


def test_a_spent_budget_skips_the_rest_and_gives_no_digest():
    report = report_of("conform --filter nn.pad --filter nn.transpose --budget 0 --jobs 1")
    assert (report["counts"], report["digest"]) == ({"passed": 1, "skipped": 2}, None)


def test_shards_divide_the_cases(capsys):
    shards = []
    for number in (1, 2, 3):
        assert exit_code(f"conform --list --quick --shard {number}/3") == 0
        shards.append(capsys.readouterr().out.split())
    quick = [case.id for case in _cases.all_cases() if case.quick]
    assert sorted(name for shard in shards for name in shard) == sorted(quick)
    assert min(map(len, shards)) > len(quick) / 6


@pytest.mark.parametrize("place", ["device", "unaligned", "host"])
def test_guards_show_a_write_on_any_side(place):
    guarded = _guards._Guarded("x", np.int16([1, 2, 3]), place)
    assert guarded.fetched(False)[1] == []
    for offset in (-1, 2, 6):
        guarded._memory[guarded._start + offset] = 9
    values, faults = guarded.fetched(False)
    assert values.tolist() == [1, 9, 3]
    assert [fault.removeprefix("1 bytes were written ") for fault in faults] == [
        "before x, from offset -1",
        "past the end of x, from offset 6",
        "into the input x, from offset 2",
    ]
    assert guarded.fetched(True)[1] == faults[:2]


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("", 2, "required"),
        ("conform --shard 0/2", 2, "I from 1 to N"),
        ("conform --jobs 0", 2, "from 1 to 256"),
        ("conform --timeout nan", 2, "must be from"),
        ("conform --json nowhere/report.json", 2, "cannot write"),
        ("conform --filter matmul --filter matmull", 2, "matmull: no case matches"),
        ("conform --filter nn.pad --device no-such-chip", 3, "no device matches 'no-such-chip'"),
        ("replay nothing.clqcase", 2, "neither a file nor an id"),
        ("replay matmul/one --format c", 2, "needs --export"),
        ("bench matmul:1x2", 2, "matmul:MxKxN"),
        ("bench --baseline nothing.json", 2, "No such file"),
        ("bench --device 99", 3, "no device matches 99"),
    ],
)
def test_bad_usage(capsys, line, code, words):
    assert exit_code(line) == code
    assert words in capsys.readouterr().err


def test_bench_compares_with_a_baseline(capsys):
    line = "bench quantize_rows:21x37 --seconds 0"
    report = report_of(line)
    (result,) = report["results"]
    assert result["rate"] == pytest.approx(21 * (5 * 37 + 4) / result["seconds"] / 1e9)
    for seconds, code in ((1e6, 0), (1e-12, 1)):
        result["seconds"] = seconds
        Path("baseline.json").write_text(json.dumps(report))
        (compared,) = report_of(f"{line} --baseline baseline.json", code)["results"]
        assert (compared["baseline_seconds"], compared["slower"]) == (seconds, bool(code))
        assert ("SLOWER" in capsys.readouterr().out) == bool(code)
    assert exit_code("bench matmul:1x1x1 --baseline baseline.json") == 2
    for rubbish in ("", "[]", json.dumps({**report, "format_version": 2})):
        Path("baseline.json").write_text(rubbish)
        assert exit_code(f"{line} --baseline baseline.json") == 2


def test_tune_keeps_its_winner(monkeypatch):
    monkeypatch.setenv("CLQUANT_TUNING", "winners.json")
    line = "-m clquant tune quantize_rows:21x37 --json report.json"
    subprocess.run([sys.executable, *line.split()], check=True)
    (result,) = json.loads(Path("report.json").read_text())["results"]
    assert result["winner"] in result["trials"]
    (winners,) = json.loads(Path(result["file"]).read_text())["devices"].values()
    assert winners[result["signature"]]["variant"] == result["winner"]["variant"]


def users_tests(source, *options):
    Path("test_user.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-p", "pytest_clquant", "-v", *options]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


def test_the_plugin_imports_nothing_for_other_tests():
    source = "import sys\ndef test(): assert not {'clquant', 'numpy'} & set(sys.modules)"
    assert " 1 passed " in users_tests(source)


def test_the_fixture_gives_each_device_in_turn(monkeypatch):
    source = """import clquant
def test(clquant_device):
    assert clquant._runtime._context._entered.contexts[-1].device == clquant_device
"""
    monkeypatch.setenv("POCL_DEVICES", "basic basic")
    output = users_tests(source)
    names = ["cpu0", "cpu1"] if clq.current_context().device.kind == "cpu" else ["gpu"]
    assert all(f"test[{name}" in output for name in names)
    assert "ERROR" not in output
    assert "FAILED" not in output
    output = users_tests(source, "--clquant-device=0", "--clquant-device=no-such-chip")
    assert " 1 passed, 1 error " in output
    assert "NoDeviceError" in output
