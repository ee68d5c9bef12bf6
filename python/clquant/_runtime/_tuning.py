"""The tuner: it tries each variant and choice for a call, and keeps the fastest that is right."""

from __future__ import annotations

import contextlib
import copy
import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant import _core
from clquant._base import _extras
from clquant._runtime import _winners
from clquant._runtime._array import Array, copied
from clquant._runtime._call import NO_CHOICE, Call, find_operator
from clquant._runtime._configured import Configured, Hints, configured
from clquant._runtime._context import Context, open_contexts
from clquant._runtime._plan import PLACES, kept_for_plan
from clquant._runtime._winners import Winner

_BLOCK_SECONDS, _MOST_RUNS = 0.002, 200
_FINALISTS, _FINAL_ROUNDS = 4, 5
_LEAST_GAIN = 1.03  # less is usually noise
_SHOWN = 8

_FLOAT_SUMS = ("gemm", "acl_gemm", "conv2d_float", "grouped_linear")
_TOLERANCES = {"bfloat16": 2.0**-5, "float16": 2.0**-8, "float32": 2.0**-12, "float64": 2.0**-12}


class Trial(NamedTuple):
    """One candidate that `tune` tried, with its time or its fault.

    Attributes
    ----------
    variant : str
        The kernel's name, as `variants` gives it.
    choice : tuple of four int, or None
        The tile's rows and columns, the split-K factor and the form of the kernel. None if the
        variant chose for itself.
    seconds : float or None
        The time of one run. None if the candidate was rejected.
    fault : str or None
        Why it was rejected.
    """

    variant: str
    choice: _core.Choice | None
    seconds: float | None
    fault: str | None = None

    def __str__(self) -> str:
        name = f"{self.variant} {self.choice}" if self.choice else self.variant
        if self.seconds is None:
            return f"{'rejected':>13}  {name}: {self.fault}"
        return f"{self.seconds * 1e6:10.1f} us  {name}"


@dataclass(frozen=True, repr=False)
class Tuning:
    """What `tune` found.

    Printing it lists the fastest candidates and all that were rejected. A trial is a named tuple
    ``(variant, choice, seconds, fault)``. Its `choice` is ``(rows, columns, split-K, form)``, or
    None where the variant chose for itself. A rejected trial has a `fault` and no `seconds`.

    Attributes
    ----------
    signature : str
        The operator, types, shapes and options of the calls that the winner serves.
    device : str
        The name of the device that was timed.
    winner : Trial
        What those calls use from now on.
    untuned : Trial
        What they would use without tuning. It may be the winner.
    trials : tuple of Trial
        All that gave the right result, fastest first.
    rejected : tuple of Trial
        All that failed or gave a wrong result.
    file : pathlib.Path or None
        Where the winner was saved, or None if it lasts for this process only.

    Examples
    --------
    >>> report = clq.tune(clq.row_sums, np.ones((3, 50), np.int8))
    >>> report.signature
    'row_sums a=int8[3, 50]...'
    >>> report.winner in report.trials, report.winner.fault
    (True, None)
    """

    signature: str
    device: str
    winner: Trial
    untuned: Trial
    trials: tuple[Trial, ...]
    rejected: tuple[Trial, ...]
    file: Path | None

    def __repr__(self) -> str:
        notes = {self.untuned: "  (untuned)", self.winner: "  (winner)"}
        shown = [each for at, each in enumerate(self.trials) if at < _SHOWN or each in notes]
        lines = [f"{each}{notes.get(each, '')}" for each in shown]
        if len(shown) < len(self.trials):
            lines.append(f"{'':15}and {len(self.trials) - len(shown)} more")
        verdict = "The untuned kernel stays."
        if self.winner != self.untuned:
            before, after = self.untuned.seconds, self.winner.seconds
            gain = f"is {before / after:.2f} times as fast as" if before and after else "replaces"
            verdict = f"The winner {gain} the untuned kernel."
        place = f"Saved in {self.file}." if self.file else "Kept for this process only."
        lines += [*map(str, self.rejected), f"{verdict} {place}"]
        return "\n".join([self.signature, f"on {self.device}", *lines])


def _scrambled(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(~values.view(f"u{values.itemsize}")).view(values.dtype)


def _agrees(observed: NDArray[Any], expected: NDArray[Any], tolerance: float) -> bool:
    """`tolerance` is a share of the largest value."""
    if expected.dtype.name not in _TOLERANCES:
        return np.array_equal(observed, expected)
    observed, expected = observed.astype(np.float32), expected.astype(np.float32)
    largest = np.abs(expected).max(initial=0, where=np.isfinite(expected))
    return np.allclose(observed, expected, 0, tolerance * float(largest), equal_nan=True)


def _may_sum_fp8(op: str, arguments: dict[str, Any]) -> bool:
    if op == "gemm":
        return bool(arguments["a"].dtype.itemsize == 1)
    return str(arguments.get("input_element")).startswith("float8")


class _Bench:
    """A call on the device, with results of its own, and what the plainest variant makes of it."""

    def __init__(self, call: Call, context: Context) -> None:
        self.context = context
        given = call.arguments
        arguments = {name: kept_for_plan(each, context) for name, each in given.items()}
        arguments["out"] = None
        self._initial = None
        if call.in_place:
            out = given["out"]
            self._initial = copy.deepcopy(out) if isinstance(out, Array) else copied(out, context)
            scratch = copy.deepcopy(self._initial)
            arguments |= {name: scratch for name, each in given.items() if each is out}
        self._call = replace(call, arguments=arguments, present=None)
        if not self._call.is_plain():
            raise ValueError(f"tune: this call of {call.label or call.op} has no kernels to choose")

        plainest = self._plainest()
        self._results = [Array(view, context) for view in plainest.results]
        arguments |= dict(zip(PLACES, self._results, strict=False))
        self._expected = self._outcome(plainest.handle)
        self._scrambled = [copied(_scrambled(each), context) for each in self._expected]
        self._tolerance = 0.0
        if (call.op in _FLOAT_SUMS and "sums" not in given) or given.get("activation"):
            self._tolerance = _TOLERANCES.get(self._expected[0].dtype.name, 0.0)
            if _may_sum_fp8(call.op, given):  # in 13 bits
                self._tolerance = max(self._tolerance, _TOLERANCES["float16"])

    def configured(self, variant: str | None, choice: _core.Choice = NO_CHOICE) -> Configured:
        call = replace(self._call, arguments={**self._call.arguments, "variant": variant})
        return configured(call, self.context, Hints(choice=choice))

    def _plainest(self) -> Configured:
        """Grouped weights may be in a layout that `portable` cannot read."""
        for variant in ["portable", *_core.variants(self.context._handle, self._call.op)[::-1]]:
            with contextlib.suppress(ValueError):
                return self.configured(variant)
        return self.configured(None)

    def _outcome(self, handle: _core.CallHandle) -> list[NDArray[Any]]:
        self.seconds(handle, 1)
        return [each.numpy() for each in self._results]

    def is_right(self, handle: _core.CallHandle) -> bool:
        """The results start out wrong, so that a kernel cannot pass on what another wrote."""
        starts = self._scrambled if self._initial is None else [self._initial]
        for result, start in zip(self._results, starts, strict=True):
            result[...] = start
        pairs = zip(self._outcome(handle), self._expected, strict=True)
        return all(_agrees(observed, expected, self._tolerance) for observed, expected in pairs)

    def seconds(self, handle: _core.CallHandle, runs: int) -> float:
        label = self._call.label or self._call.op
        began = time.perf_counter()
        for _ in range(runs):
            _core.run_configured(handle, label)
        self.context.finish()
        return (time.perf_counter() - began) / runs

    def steady_seconds(self, handle: _core.CallHandle) -> float:
        once = self.seconds(handle, 1)
        runs = min(math.ceil(_BLOCK_SECONDS / once), _MOST_RUNS)
        return once if runs == 1 else self.seconds(handle, runs)


def _candidates(bench: _Bench, variants: Iterable[str]) -> Iterator[Winner]:
    for variant in variants:
        yield Winner(variant, NO_CHOICE)
        with contextlib.suppress(_core.DeviceError, ValueError, MemoryError):  # its trial says why
            offers = dict.fromkeys(bench.configured(variant).choices)
            yield from (Winner(variant, choice) for choice in offers if len(offers) > 1)


def _trial(bench: _Bench, candidate: Winner) -> Trial:
    blank = Trial(candidate.variant, candidate.choice if any(candidate.choice) else None, None)
    try:
        handle = bench.configured(*candidate).handle
        if not bench.is_right(handle):
            return blank._replace(fault="it gave a wrong result")
        return blank._replace(seconds=bench.steady_seconds(handle))
    except (_core.DeviceError, ValueError, OverflowError, MemoryError) as error:
        return blank._replace(fault=str(error).partition("\n")[0])


def _settled(bench: _Bench, trials: dict[Winner, Trial], untuned: Winner) -> Winner:
    """Times the best few again, in turns, since the least of many noisy times is mostly luck."""
    times = {each: trial.seconds for each, trial in trials.items() if trial.seconds is not None}
    if not times:
        faults = "; ".join(str(trial).strip() for trial in trials.values())
        raise _core.DeviceError(f"tune: no kernel is right for this call: {faults}")
    ranked = sorted(times, key=times.__getitem__)
    close = [each for each in ranked[:_FINALISTS] if times[each] < 2 * times[ranked[0]]]
    handles = {each: bench.configured(*each).handle for each in ranked if each in (*close, untuned)}
    if len(handles) == 1:
        return ranked[0]
    rounds = [
        [bench.steady_seconds(each) for each in handles.values()] for _ in range(_FINAL_ROUNDS)
    ]
    medians = dict(zip(handles, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    trials |= {each: trials[each]._replace(seconds=seconds) for each, seconds in medians.items()}
    return min(medians, key=lambda each: medians[each] / (_LEAST_GAIN if each == untuned else 1))


def _adopt(context: Context, signature: str, winner: Winner) -> Path | None:
    _winners.add(context._winners, signature, winner)
    for each in open_contexts():
        if each._winners is context._winners:
            _core.clear_memo(each._memo)
    return _winners.save(context._tuning_key, signature, winner)


def tune(
    op: Callable[..., Any] | str, /, *args: Any, progress: bool = False, **kwargs: Any
) -> Tuning:
    """Time every variant and choice of sizes for this call, and keep the fastest that is right.

    Later calls and plans with these types, shapes and options use the winner, in new processes
    too. No argument is written. See docs/guides/tuning.md.

    Parameters
    ----------
    op : callable or str
        An operator such as `matmul`, its name, or a layer.
    *args
        The arguments of one call of `op`. Pass typical data, since a wrong kernel can be right on
        zeros.
    progress : bool, default False
        Whether to show a bar, which needs the ``progress`` extra.
    **kwargs
        The call's keyword arguments. With ``variant=``, only that variant's choices are tried, and
        the winner serves the calls that name it.

    Returns
    -------
    Tuning
        The winner, and every candidate's time or fault.

    Raises
    ------
    TypeError, ValueError
        If `op` is no operator or layer, if it refuses the arguments, or if the call has no kernels
        to choose among, as with `pack`.
    DeviceError
        If no kernel gives the right result.
    ImportError
        If `progress` is true and tqdm is not installed.

    Warns
    -----
    UserWarning
        If the tuning file cannot be read or updated. It is left as it is, and the winner lasts
        until the process ends.

    Examples
    --------
    >>> report = clq.tune(clq.row_sums, np.ones((3, 50), np.int8))
    >>> report.winner.variant in clq.variants(clq.row_sums), report.rejected
    (True, ())
    """
    bar = _extras.require("tqdm.auto", "progress", "tune's progress bar").tqdm if progress else None
    call = find_operator(op).describe(*args, **kwargs)
    context, _ = call.placement()
    call.check()
    forced = call.arguments.get("variant")
    bench = _Bench(call, context)
    untuned = Winner(bench.configured(forced)[1], NO_CHOICE)
    variants = [forced] if forced else _core.variants(context._handle, call.op)
    candidates = list(_candidates(bench, variants))
    trials = {
        each: _trial(bench, each) for each in (bar(candidates, "tune") if bar else candidates)
    }
    winner = _settled(bench, trials, untuned)

    signature = call.signature(forced)
    timed = (trial for trial in trials.values() if trial.seconds is not None)
    return Tuning(
        signature,
        context.device.name,
        trials[winner],
        trials[untuned],
        tuple(sorted(timed, key=lambda trial: trial.seconds or 0)),
        tuple(trial for trial in trials.values() if trial.seconds is None),
        _adopt(context, signature, winner),
    )
