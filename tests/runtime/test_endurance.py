"""Many calls, and seeded damage. `--endure` runs the long forms.

A check that cannot fail is worth nothing, so each is also run on a planted fault."""

import ctypes
import gc
import math
import re
import zlib
from concurrent.futures import ThreadPoolExecutor

import clquant as clq
import numpy as np
import pytest
from clquant._runtime._call import Call

from tests.support import fuzzing
from tests.support.leaks import Calls, Level, go_round_pinned_memory, leaks, level_of

THREADS = 8
FEW_SIZES = (1, 13)


@pytest.fixture
def _quick_collections():
    """A collection would otherwise walk all that earlier tests have imported."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


def leaks_of(context, calls, kind):
    """One thread makes the same calls in each round, so the allocator's caches soon settle."""
    count, levels = 150, []
    for _ in range(9):
        calls.make(0, count, FEW_SIZES, [kind])
        levels.append(level_of(context))
        if levels[1:] and not (found := leaks(levels, count, Level(0, 16, 0.25))):
            break
    return found


@pytest.mark.usefixtures("_quick_collections")
def test_no_kind_of_call_leaks(each_context, random):
    calls = Calls(each_context, random)
    for kind in Calls.KINDS:
        assert not leaks_of(each_context, calls, kind), kind


def chain_an_object(kept):
    kept[0] = (kept[0],)


@pytest.mark.usefixtures("_quick_collections")
@pytest.mark.parametrize(
    ("leak", "words"),
    [
        (lambda _: ctypes.pythonapi.PyMem_RawMalloc(64), "host_bytes"),
        (chain_an_object, "python_objects|host_bytes"),
        (lambda kept: kept.append(clq.empty(1, np.int8)), "device_bytes"),
    ],
    ids=["64_bytes", "an_object", "a_buffer"],
)
def test_a_planted_leak_is_found(random, monkeypatch, leak, words):
    context, honest, kept = clq.current_context(), clq.column_sums, [None]
    monkeypatch.setattr(clq, "column_sums", lambda a: (leak(kept), honest(a))[1])
    assert re.search(words, " ".join(leaks_of(context, Calls(context, random), "sums")))


@pytest.mark.usefixtures("_quick_collections")
def test_mixed_calls_from_eight_threads_keep_memory_level(each_context, random, endure):
    calls = Calls(each_context, random)
    is_native = type(each_context) is clq.Context  # a simulated GPU is many times slower
    # There are few enough sizes that calls repeat, and enough that recorded ones are dropped.
    sizes = range(1, 200) if endure or is_native else FEW_SIZES
    rounds, each = (10, 1250) if endure and is_native else (6, 64 if endure or is_native else 32)

    def level_after(number):
        """glibc counts what a thread keeps for its next allocations, until the thread ends."""
        first = number * THREADS if endure else 0  # new sizes fill caches for thousands of calls
        seeds = range(first, first + THREADS)
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(lambda seed: calls.make(seed, each, sizes), seeds))
        return level_of(each_context)

    go_round_pinned_memory()
    levels = [level_after(number) for number in range(rounds)]
    assert not leaks(levels, each * THREADS, Level(0, 4 if each > 1000 else 96, 0.5)), levels
    assert levels[-1].device_bytes <= levels[0].device_bytes
    # The whole process counts, and one of its tables may grow by a megabyte at any time.
    growths = np.diff([level.host_bytes for level in levels[1:]])
    assert growths.sum() - growths.max() < 512 << 10, levels


def attempts(name, count, attempt, enough=math.inf):
    """The share that were accepted. It stops once `enough` were, and one was refused."""
    accepted = 0
    for seed in range(count):
        try:
            accepted += attempt(np.random.default_rng([zlib.crc32(name.encode()), seed]))
        except Exception as error:
            raise AssertionError(f"attempt {seed} on {name}") from error
        if enough <= accepted <= seed:
            break
    return accepted / (seed + 1)


def fuzz_operator(op, count, on_device):
    return attempts(op, count, lambda random: fuzzing.fuzz_arguments(random, op, on_device))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_arguments_of_any_kind_are_checked():
    assert 0 < np.mean([fuzz_operator(op, 25, False) for op in fuzzing.cases_by_operator()]) < 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_arguments_that_are_accepted_give_the_references_result(endure):
    """Every operator together builds hundreds of programs, so the quick form takes three."""
    for op in fuzzing.cases_by_operator() if endure else ["matmul", "row_sums", "nn.pad"]:
        assert 0 < fuzz_operator(op, 300 if endure else 16, True) < 1, op


def fuzz_file(kind, count, folder, on_device, enough=math.inf):
    fuzz = getattr(fuzzing, f"fuzz_{kind}")
    return attempts(kind, count, lambda random: fuzz(random, folder, on_device), enough)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:tune", "ignore:the tuning")
@pytest.mark.parametrize("kind", ["model", "onnx", "case", "layer", "tuning"])
def test_damaged_files(kind, tmp_path, endure):
    """What is accepted builds programs when it is run, so the quick form runs only the first."""
    assert 0 < fuzz_file(kind, 2000 if endure else 80, tmp_path, endure) < 1
    assert endure or 0 < fuzz_file(kind, 80, tmp_path, True, enough=2) < 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:tune", "ignore:the tuning")
def test_a_planted_wrong_bit_is_found(monkeypatch, tmp_path):
    monkeypatch.setattr(Call, "run", lambda call, run=Call.run: np.asarray(run(call)) ^ 1)
    with pytest.raises(AssertionError, match="on row_sums") as caught:
        fuzz_operator("row_sums", 16, True)
    assert "are wrong" in str(caught.value.__cause__)
    with pytest.raises(AssertionError, match="on tuning") as caught:
        fuzz_file("tuning", 1, tmp_path, True)
    assert "Mismatched elements" in str(caught.value.__cause__)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("kind", "runner"),
    [
        ("model", "clquant.tflite.Model.__call__"),
        ("onnx", "clquant.onnx.Model.__call__"),
        ("case", "clquant._runtime._call.Call.run"),
        ("layer", "clquant.Linear.__call__"),
    ],
)
def test_a_planted_fault_in_running_a_file_is_found(kind, runner, monkeypatch, tmp_path):
    monkeypatch.setattr(runner, lambda *_: {}["planted"])
    with pytest.raises(AssertionError, match=f"on {kind}") as caught:
        fuzz_file(kind, 80, tmp_path, True, enough=2)
    assert caught.value.__cause__.args == ("planted",)
