"""The tuner: what it tries, what it rejects, who uses its winner, and the file."""

import functools
import json
import os
from concurrent.futures import ThreadPoolExecutor

import clquant as clq
import numpy as np
import pytest
from clquant import _core
from clquant._runtime import _tuning, _winners
from clquant._runtime._winners import Winner

from tests.support import assert_same, codes, floats, run_python


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    path = tmp_path / "folder" / "winners.json"
    monkeypatch.setenv("CLQUANT_TUNING", str(path))
    yield path
    clq.current_context()._winners.clear()
    _core.clear_memo(clq.current_context()._memo)


@pytest.fixture
def operands(random):
    return codes(random, (40, 32), np.uint8), codes(random, (32, 200), np.int8)


@pytest.fixture
def favour(monkeypatch):
    """Rigs the clock for the candidates that `wanted` likes, of the best variant and portable."""
    every, configured, names = _core.variants, _tuning._Bench.configured, {}

    def noted(bench, variant, choice=(0, 0, 0, 0)):
        result = configured(bench, variant, choice)
        names[result[0]] = Winner(result[1], choice)
        return result

    def rig(wanted):
        monkeypatch.setattr(_core, "variants", lambda *args: [every(*args)[0], "portable"])
        monkeypatch.setattr(_tuning._Bench, "configured", noted)
        monkeypatch.setattr(
            _tuning._Bench,
            "steady_seconds",
            lambda _, handle: 1.0 if wanted(names[handle]) else 1.5,
        )
        return names

    return rig


def is_portable(candidate):
    return candidate.variant == "portable"


@pytest.fixture
def asked(monkeypatch):
    """The variant and choice of each plain call that is planned."""
    calls, run = [], _core.run

    def spy(*args):
        calls.extend([(args[3].get("variant"), args[5])] if len(args) > 5 else [])
        return run(*args)

    monkeypatch.setattr(_core, "run", spy)
    return calls


def test_it_times_every_variant_and_choice(operands, file):
    report = clq.tune(clq.matmul, *operands)
    assert {trial.variant for trial in report.trials} == set(clq.variants(clq.matmul))
    offered = set(
        clq.configure(clq.matmul, *operands, variant=report.untuned.variant)._whole.choices
    )
    assert len(offered) < 2 or offered <= {trial.choice for trial in report.trials}
    assert (report.rejected, report.file) == ((), file)
    assert report.winner.seconds <= report.untuned.seconds
    assert all(part in repr(report) for part in ("a=uint8[40, 32]", "(winner)", str(file)))
    assert_same(clq.matmul(*operands), clq.reference.matmul(*operands))


def test_calls_and_plans_use_the_winner(operands, favour, asked):
    a, b = operands
    best = clq.variants(clq.matmul)[0]
    for _ in range(4):
        clq.matmul(a, b)
    favour(is_portable)
    assert clq.tune(clq.matmul, clq.to_device(a), b).winner.variant == "portable"
    asked.clear()
    clq.matmul(a, b), clq.matmul(a[1:], b), clq.matmul(a, b, variant=best)
    assert [variant for variant, _ in asked] == ["portable", None, best]
    assert clq.configure(clq.matmul, a, b).variant == "portable"
    assert clq.configure(clq.matmul, a, b, variant=best).variant == best
    with clq.Context():
        assert clq.configure(clq.matmul, a, b).variant == "portable"


def test_a_choice_wins_within_a_forced_variant(operands, favour, asked):
    best = clq.variants(clq.matmul)[0]
    plan = functools.partial(clq.configure, clq.matmul, *operands, variant=best)
    offers = plan()._whole.choices
    if len(offers) < 2:
        pytest.skip(f"{best} offers no choices")
    favour(lambda candidate: candidate.choice == offers[-1])
    report = clq.tune(clq.matmul, *operands, variant=best)
    assert {trial.variant for trial in report.trials} == {best}
    assert plan()._hints.choice == report.winner.choice == offers[-1]
    assert_same(clq.matmul(*operands, variant=best), clq.reference.matmul(*operands))
    assert asked[-1] == (best, offers[-1])


def test_layers_of_one_shape_use_the_winner(random, favour):
    weight, x = floats(random, (8, 32)), floats(random, (2, 32))
    favour(is_portable)
    clq.tune(clq.Linear(weight), x)
    layer = clq.Linear(-weight)
    assert clq.configure(layer, x).variant == "portable"
    assert_same(layer(x), clq.reference.Linear(-weight)(x))
    assert clq.configure(clq.Linear(weight, variant=layer.variant), x).variant == layer.variant


def test_a_tie_leaves_the_untuned_kernel(operands, favour):
    favour(lambda _: True)
    report = clq.tune(clq.matmul, *operands)
    assert report.winner == report.untuned


@pytest.mark.parametrize("op", [clq.matmul, clq.gemm])
def test_a_kernel_that_writes_nothing_is_rejected(op, random, operands, favour, monkeypatch):
    if op is clq.gemm:
        operands = floats(random, (9, 300)), floats(random, (300, 11))
    names, run = favour(lambda candidate: not is_portable(candidate)), _core.run_configured
    assert clq.tune(op, *operands).rejected == ()
    monkeypatch.setattr(
        _core, "run_configured", lambda *args: run(*args) if is_portable(names[args[0]]) else None
    )
    report = clq.tune(op, *operands)
    assert report.winner.variant == "portable"
    assert report.untuned in report.rejected
    assert "wrong result" in repr(report)


def test_one_wrong_element_is_enough():
    for dtype, tolerance, error in (
        (np.int32, 0.0, 1),
        (np.float32, 0.0, 2**-10),
        (np.float32, 2**-12, 1),
    ):
        expected = np.arange(1000).astype(dtype)
        observed = expected.copy()
        assert _tuning._agrees(observed, expected, tolerance)
        observed[500] += error
        assert not _tuning._agrees(observed, expected, tolerance)


@pytest.mark.parametrize("place", [np.copy, clq.to_device])
def test_no_argument_is_written(place, random, operands, favour):
    favour(is_portable)
    x, sevens = floats(random, (4, 6)), np.full((40, 200), 7, np.int32)
    accum, out = place(x), place(sevens)
    assert clq.tune(clq.matmul, *operands, out=out).rejected == ()
    assert clq.tune(clq.accumulate_biases, accum, floats(random, 6)).rejected == ()
    assert clq.tune(clq.fill_border, accum, 1).rejected == ()
    assert clq.tune(clq.quantize_rows, accum).rejected == ()
    assert_same((accum, out), (x, sevens))


def test_bad_calls_raise_and_save_nothing(operands, file):
    a, b = operands
    with pytest.raises(ValueError, match="columns"):
        clq.tune(clq.matmul, a, a)
    with pytest.raises(TypeError, match="Spec"):
        clq.tune(clq.matmul, clq.Spec(a.shape, a.dtype), b)
    with pytest.raises(ValueError, match="no kernels to choose"):
        clq.tune(clq.pack, b)
    assert not file.exists()


def test_the_progress_bar(operands, capsys):
    pytest.importorskip("tqdm")
    clq.tune(clq.matmul, *operands, variant="portable", progress=True)
    assert "100%" in capsys.readouterr().err


def test_a_new_process_uses_the_file(operands, favour, file):
    best = clq.variants(clq.matmul)[0]
    favour(is_portable)
    clq.tune(clq.matmul, *operands)
    contents = json.loads(file.read_text())
    ((device, entries),) = contents["devices"].items()
    assert clq.current_context().device.driver_version in device
    ((signature, entry),) = entries.items()
    assert entry == {"variant": "portable", "choice": [0, 0, 0, 0]}
    for rows, stale in (
        (41, {**entry, "variant": "gone"}),
        (42, {"variant": best, "choice": [7] * 4}),
    ):
        entries[signature.replace("[40,", f"[{rows},")] = stale
    file.write_text(json.dumps(contents))
    script = """
        clq._runtime._installation.cache_folder = lambda: b""
        for rows in (40, 41, 42):
            plan = clq.configure(clq.matmul, np.ones((rows, 32), "u1"), np.ones((32, 200), "i1"))
            print(plan.variant, set(plan.run().numpy().flat) == {32}, end=" ")
    """
    assert run_python(script) == f"portable True {best} True {best} True"
    assert run_python(script, CLQUANT_TUNING="off").startswith(best)


def read(device):
    return _winners.of_device.__wrapped__(device)


WINNER = Winner("portable", (1, 2, 3, 4))


ENTRY = {"variant": "portable", "choice": [1, 2, 3, 4]}
CLEAN = json.dumps({"version": 1, "devices": {"d": {"op a": ENTRY}}, "note": "née"}, indent=1)


def holding(file, contents):
    file.parent.mkdir()
    file.write_bytes(contents := contents.encode() if isinstance(contents, str) else contents)
    return contents


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_from_any_editor_is_read_and_added_to(encoding, file):
    holding(file, CLEAN.replace("\n", "\r\n").replace(r"\u00e9", "é").encode(encoding))
    file.chmod(0o640)
    _winners.save("d", "op x", WINNER)
    assert (read("d"), read("another")) == ({"op": {"op a": WINNER, "op x": WINNER}}, {})
    assert (json.loads(file.read_text())["note"], file.stat().st_mode & 0o777) == ("née", 0o640)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("contents", ["", " \r\n", "\ufeff", "{}"])
def test_a_blank_file_holds_no_winners(contents, file):
    holding(file, contents)
    assert read("d") == {}
    _winners.save("d", "op x", WINNER)
    assert read("d") == {"op": {"op x": WINNER}}


DAMAGE = {
    "line 13, column 5: Illegal trailing comma": CLEAN.replace("]\n   }", "]\n   },"),
    "line 3, column 2: Unterminated string": CLEAN[:24],
    "line 2, column 2: Expecting property name": CLEAN.replace("{", "{\n // mine", 1),
    "line 16 is not in utf-8": CLEAN.replace(r"\u00e9", "é").encode("cp1252"),
    "the key 'd' twice": CLEAN.replace(' },\n "note"', ', "d": {}},\n "note"'),
    'whose "version" is an integer': CLEAN.replace("1,", '"1",', 1),
    "is not an object whose": f"[{CLEAN}]",
    'no object named "devices"': CLEAN.replace("devices", "Devices"),
    "for 'e' is not an object": CLEAN.replace('"d":', '"e": [3], "d":'),
    "recursion": "[" * 1_000_000,
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_is_named_with_its_fault_and_kept(cause, file):
    contents = holding(file, DAMAGE[cause])
    with pytest.warns(UserWarning, match=f"{file.name} is not used: .*{cause}"):
        assert read("d") == {}
    with pytest.warns(UserWarning, match=f"this process only.*{cause}"):
        assert _winners.save("d", "op x", WINNER) is None
    assert file.read_bytes() == contents


@pytest.mark.parametrize(
    "entry",
    [
        None,
        {**ENTRY, "variant": 3},
        *({**ENTRY, "choice": [x, 0, 0, 0]} for x in (2**31, -1, "1", True, 0.5)),
        {**ENTRY, "choice": [0, 0, 0]},
    ],
)
def test_a_damaged_entry_is_named_and_kept_and_the_others_are_used(entry, file):
    holding(file, CLEAN.replace('"op a"', f'"op b": {json.dumps(entry)}, "op a"'))
    _winners.save("d", "op x", WINNER)
    with pytest.warns(UserWarning, match="not used: 'op b' needs"):
        assert read("d") == {"op": {"op a": WINNER, "op x": WINNER}}
    assert json.loads(file.read_text())["devices"]["d"]["op b"] == entry


def test_a_read_only_file_is_used_and_not_replaced(file):
    contents = holding(file, CLEAN)
    file.chmod(0o444)
    with pytest.warns(UserWarning, match="is read-only"):
        assert _winners.save("d", "op x", WINNER) is None
    assert (read("d"), file.read_bytes()) == ({"op": {"op a": WINNER}}, contents)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_only_a_regular_file_is_replaced(file):
    file.parent.mkdir()
    os.mkfifo(file)
    with pytest.warns(UserWarning, match="not a regular file"):
        assert _winners.save("d", "op x", WINNER) is None
    assert [each.is_fifo() for each in file.parent.iterdir()] == [True]


def test_a_file_of_another_version_is_left_alone(file):
    _winners.save("d", "op x", WINNER)
    later = file.read_text().replace('"version": 1', '"version": 2')
    file.write_text(later)
    with pytest.warns(UserWarning, match="version is 2"):
        assert _winners.save("d", "op y", WINNER) is None
    with pytest.warns(UserWarning, match="version is 2, not 1. Upgrade"):
        assert (read("d"), file.read_text()) == ({}, later)


def test_a_folder_that_cannot_be_made(operands, favour, file):
    file.parent.write_text("")
    favour(is_portable)
    with pytest.warns(UserWarning, match="CLQUANT_TUNING"):
        assert clq.tune(clq.matmul, *operands).file is None
    assert clq.configure(clq.matmul, *operands).variant == "portable"


def test_writers_that_race_lose_nothing():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: _winners.save("d", f"op {number}", WINNER), range(40)))
    assert len(read("d")["op"]) == 40
