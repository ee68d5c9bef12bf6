"""`clquant bench` and `clquant tune`."""

from __future__ import annotations

import json
import math
import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import clquant as clq
from clquant._runtime import _installation, _winners
from clquant.rig import _jobs, _reports, _runs, _workloads
from clquant.rig._console import say
from clquant.rig._endings import CommandError, Exit
from clquant.rig._reports import Report
from clquant.rig._workloads import Prepared, Workload

_BLOCKS = 9


class _Baseline(NamedTuple):
    times: dict[str, float]
    device: dict[str, Any]


def _timed(plan: clq.Plan, seconds: float) -> list[float]:
    """The time of a run in each of several blocks, with the device kept busy within a block."""

    def block(runs: int) -> float:
        began = time.perf_counter()
        for _ in range(runs):
            plan.run()
        plan.context.finish()
        return (time.perf_counter() - began) / runs

    block(1)  # some drivers finish compiling at the first launch
    runs = 1
    while block(runs) * runs < seconds / _BLOCKS / 2:
        runs *= 2
    return [block(runs) for _ in range(_BLOCKS)]


def _baseline(path: Path, workloads: list[Workload]) -> _Baseline:
    try:
        report = json.loads(path.read_bytes())
        if (report["format"], report["format_version"]) != ("clquant.bench", 1):
            raise ValueError("it has another format or version")
        if report["results"] is not None:
            times = {each["workload"]: float(each["seconds"]) for each in report["results"]}
            device = report["device"]
        elif carried := report.get("baseline"):
            times = {name: float(seconds) for name, seconds in dict(carried["times"]).items()}
            device = carried["device"]
        else:
            raise CommandError(Exit.USAGE, f"{path} has no results, since {report['error']}")
        if not all(0 < each < math.inf for each in times.values()):
            raise ValueError("a time is not positive")
        _runs.device_line(device)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        message = f"{path} is not a report of `clquant bench --json`: {reason}"
        raise CommandError(Exit.USAGE, message) from error
    if not any(str(each) in times for each in workloads):
        raise CommandError(Exit.USAGE, f"{path} has none of these workloads, only {list(times)}")
    return _Baseline(times, device)


def _measure_each(
    options: Namespace, report: Report, measure: Callable[[Workload, Prepared], dict[str, Any]]
) -> None:
    """`results` stays null until all are there, lest a stopped run read as one with none slower."""
    _runs.check_settings()
    with clq.Context(options.device) as context:
        report["device"] = _jobs.facts_of(context.device)
        say(_runs.device_line(report["device"]))
        for workload in options.workloads or _workloads.USUAL:
            try:
                result = measure(workload, workload.prepared())
            except (MemoryError, ValueError, OverflowError) as error:
                raise CommandError(Exit.USAGE, f"{workload} is too large: {error}") from error
            report.setdefault("results_so_far", []).append({"workload": str(workload), **result})
    report["results"] = report.pop("results_so_far")


def bench(options: Namespace) -> Exit:
    workloads = options.workloads or _workloads.USUAL
    before: dict[str, float] = {}

    def measure(workload: Workload, call: Prepared) -> dict[str, Any]:
        plan = clq.configure(call.op, **call.arguments)
        times = _timed(plan, options.seconds)
        seconds = statistics.median(times)
        result = {"variant": plan.variant, "seconds": seconds, "blocks": times}
        result |= {"rate": call.work / seconds / 1e9, "unit": call.unit}
        line = f"{workload!s:28}{seconds * 1e6:12.1f} us{result['rate']:12.1f} {call.unit:7}"
        line += f"{plan.variant:16}"
        if earlier := before.get(str(workload)):
            slower = seconds > earlier * (1 + options.tolerance / 100)
            result |= {"baseline_seconds": earlier, "slower": slower}
            line += f"{seconds / earlier - 1:+7.1%} in time{'  SLOWER' * slower}"
        elif before:
            line += "not in the baseline"
        say(line.rstrip())
        return result

    # A report that replaces its own baseline carries it, until it has results of its own.
    is_replaced = _reports.is_one_file(options.json, options.baseline)
    replaced = _baseline(options.baseline, workloads) if is_replaced else None
    carried = {"baseline": replaced._asdict()} if replaced else {}
    with _reports.kept(options, device=None, results=None, **carried) as report:
        if options.baseline:
            before, device = replaced or _baseline(options.baseline, workloads)
            say(f"the baseline is from {_runs.device_line(device)}")
        _measure_each(options, report, measure)
        report.pop("baseline", None)
        slower = any(each.get("slower") for each in report["results"])
        report["exit_code"] = code = Exit.WRONG if slower else Exit.PASSED
    return code


def tune(options: Namespace) -> Exit:
    file = _installation.tuning_file()

    def measure(workload: Workload, call: Prepared) -> dict[str, Any]:
        tuning = clq.tune(call.op, **call.arguments)
        say(f"\n{workload}\n{tuning}")
        if file and not tuning.file:
            raise CommandError(Exit.USAGE, f"the winner could not be saved in {file}")
        return {
            "signature": tuning.signature,
            "winner": tuning.winner._asdict(),
            "untuned": tuning.untuned._asdict(),
            "trials": [each._asdict() for each in tuning.trials],
            "rejected": [each._asdict() for each in tuning.rejected],
            "file": str(tuning.file) if tuning.file else None,
        }

    if _reports.is_one_file(options.json, file):
        raise CommandError(Exit.USAGE, f"--json names {file}, which holds the winners")
    with _reports.kept(options, device=None, results=None) as report:
        if obstacle := _winners.obstacle_to_saving():
            raise CommandError(Exit.USAGE, obstacle)
        _measure_each(options, report, measure)
        report["exit_code"] = Exit.PASSED
    return Exit.PASSED
