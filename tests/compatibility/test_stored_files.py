"""Files that each release wrote still open, whole. A release adds a folder and changes none."""

import json

import clquant as clq
import numpy as np
import pytest
from clquant._runtime import _winners
from clquant._runtime._call import find_operator
from clquant.rig import _bench, _case_file, _workloads
from clquant.rig._expectation import expectation_of

from tests.compatibility.samples import tuned_calls
from tests.support import RELEASES, assert_same

pytestmark = pytest.mark.parametrize("release", RELEASES)


def test_a_layer(release):
    layer = clq.reference.Linear.load(release / "layer.safetensors")
    assert_same(layer(np.float32([1, 2, 3, 4, 5])), np.float32([-0.024999999, 76.933334]))


def test_a_case(release):
    saved = _case_file.load(*release.glob("*.clqcase"))
    run, expectation = saved.failure.run, saved.failure.expectation
    assert run.id == "matmul/requantize-tails@portable"
    assert_same(expectation.results, expectation_of(run.case).results)
    (difference,) = expectation.differences(saved.failure.outcome.observed)
    assert saved.failure.outcome.message.startswith(difference)
    assert "matmul/portable.cl" in saved.sources


def test_a_baseline(release):
    (result,) = json.loads((release / "bench.json").read_text())["results"]
    times, _ = _bench._baseline(release / "bench.json", [_workloads.parsed(result["workload"])])
    assert times == {"quantize_rows:21x37": result["seconds"]}


def tuned_context(stored, tmp_path, monkeypatch):
    device = clq.current_context().device
    key = json.dumps(f"{device.name}, driver {device.driver_version}")
    file = tmp_path / "tuning.json"
    file.write_text(stored.read_text().replace('"DEVICE"', key))
    monkeypatch.setenv("CLQUANT_TUNING", str(file))
    monkeypatch.setattr(_winners, "of_device", _winners.of_device.__wrapped__)
    return clq.Context(device)


def test_a_tuning_file(release, tmp_path, monkeypatch):
    a, b = np.ones((40, 32), np.uint8), np.ones((32, 200), np.int8)
    with tuned_context(release / "tuning.json", tmp_path, monkeypatch):
        assert clq.configure(clq.matmul, a, b).variant == "portable"


def test_each_call_finds_its_winner(release, tmp_path, monkeypatch):
    """A signature names the core's operator and options, which may have new names since."""
    with tuned_context(release / "winners.json", tmp_path, monkeypatch) as context:
        unused = {signature for winners in context._winners.values() for signature in winners}
        assert len(unused) >= 12
        for op, arguments, keywords in tuned_calls():
            unused.discard(find_operator(op).describe(*arguments, **keywords).signature("portable"))
    assert unused == set()
