"""`clquant bench` and `clquant tune`."""

from __future__ import annotations

import json
import math
import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import clquant as clq
from clquant.rig import _jobs, _reports, _runs, _workloads
from clquant.rig._runs import CommandError, Exit
from clquant.rig._workloads import Prepared, Workload

_BLOCKS = 9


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


def _baseline(path: Path, workloads: list[Workload]) -> tuple[dict[str, float], str]:
    """Its times, and its device."""
    try:
        report = json.loads(path.read_bytes())
        if (report["format"], report["format_version"]) != ("clquant.bench", 1):
            raise ValueError("it has another format or version")
        times = {each["workload"]: float(each["seconds"]) for each in report["results"]}
        if not all(0 < each < math.inf for each in times.values()):
            raise ValueError("a time is not positive")
        device = _runs.device_line(report["device"])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        message = f"{path} is not a report of `clquant bench --json`: {error}"
        raise CommandError(Exit.USAGE, message) from error
    if not any(str(each) in times for each in workloads):
        raise CommandError(Exit.USAGE, f"{path} has none of these workloads, only {list(times)}")
    return times, device


def _for_each(
    options: Namespace, measure: Callable[[Workload, Prepared], dict[str, Any]]
) -> dict[str, Any]:
    results = []
    with clq.Context(options.device) as context:
        device = _jobs.facts_of(context.device)
        print(_runs.device_line(device), flush=True)
        for workload in options.workloads or _workloads.USUAL:
            try:
                results.append(
                    {"workload": str(workload), **measure(workload, workload.prepared())}
                )
            except (MemoryError, ValueError, OverflowError) as error:
                raise CommandError(Exit.USAGE, f"{workload} is too large: {error}") from error
    return _reports.new_report(options.command, device=device, results=results)


def bench(options: Namespace) -> Exit:
    before: dict[str, float] = {}
    if options.baseline:
        before, device = _baseline(options.baseline, options.workloads or _workloads.USUAL)
        print(_reports.printable(f"the baseline is from {device}"))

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
        print(line.rstrip(), flush=True)
        return result

    report = _for_each(options, measure)
    _reports.write_json(options.json, report)
    return Exit.WRONG if any(each.get("slower") for each in report["results"]) else Exit.PASSED


def tune(options: Namespace) -> Exit:
    def measure(workload: Workload, call: Prepared) -> dict[str, Any]:
        tuning = clq.tune(call.op, **call.arguments)
        print(f"\n{workload}\n{tuning}", flush=True)
        return {
            "signature": tuning.signature,
            "winner": tuning.winner._asdict(),
            "untuned": tuning.untuned._asdict(),
            "trials": [each._asdict() for each in tuning.trials],
            "rejected": [each._asdict() for each in tuning.rejected],
            "file": str(tuning.file) if tuning.file else None,
        }

    _reports.write_json(options.json, _for_each(options, measure))
    return Exit.PASSED
