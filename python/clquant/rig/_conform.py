"""`clquant conform`: every case in every variant, against the reference."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
import time
import zlib
from argparse import Namespace
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, TypedDict

from clquant._base import _writing
from clquant.rig import _case_file, _cases, _console, _reports, _runs, _subjects
from clquant.rig._case import Case
from clquant.rig._console import say
from clquant.rig._endings import CommandError, Exit
from clquant.rig._expectation import Expectation, expectation_of, fingerprint
from clquant.rig._reports import Report
from clquant.rig._runs import Outcome, Run
from clquant.rig._shrinking import Failure, shrunk
from clquant.rig._worker import Worker, first_ready

USUAL_FOLDER = Path("clquant-failures")
_NOTHING_MATCHES = "no case matches. `clquant conform --list` gives their ids"
_BUILT_ON_MATMUL = ("conv2d", "fully_connected_hybrid", "QLSTM")
_expectation = functools.cache(expectation_of)


class Shard(NamedTuple):
    number: int
    of: int


class _Verdict(TypedDict):
    id: str
    status: str
    seconds: float


class Entry(_Verdict, total=False):
    """A run, as the report has it."""

    message: str
    fingerprint: str
    file: str


def _variant_patterns(case: Case, filters: list[str] | None) -> list[str]:
    """Of the filters that take this case."""
    patterns = (each.partition("@") for each in filters or ["*"])
    return [
        variant or "*"
        for name, _, variant in patterns
        if fnmatchcase(case.op, name or "*") or fnmatchcase(case.id, name)
    ]


def _selected(options: Namespace) -> list[Case]:
    cases = [case for case in _cases.all_cases() if case.quick or not options.quick]
    for each in options.filter or []:
        if not any(_variant_patterns(case, [each]) for case in cases):
            raise CommandError(Exit.USAGE, f"--filter {each}: {_NOTHING_MATCHES}")
    number, count = options.shard
    return [
        case
        for case in cases
        if _variant_patterns(case, options.filter)
        and zlib.crc32(case.id.encode()) % count == number - 1
    ]


def _chosen_variants(case: Case, offered: list[str], options: Namespace) -> list[str]:
    patterns = _variant_patterns(case, options.filter)
    named = [variant for variant in offered if any(fnmatchcase(variant, x) for x in patterns)]
    # These would build each of matmul's variants once more, only for another epilogue.
    wraps_product = case.op in _BUILT_ON_MATMUL or "output" in case.arguments
    return named[:1] if options.quick and wraps_product else named


def _outcomes(
    runs: list[Run], workers: list[Worker], device: int | str | None, deadline: float
) -> Iterator[tuple[Run, Outcome]]:
    """Neighbouring runs share programs, so each worker takes a stretch of them, and then helps
    with the longest stretch from its far end."""
    size = math.ceil(len(runs) / len(workers))
    stretches = {each: deque(runs[at * size : (at + 1) * size]) for at, each in enumerate(workers)}
    idle, left = workers[::-1], len(runs)
    busy: dict[Worker, Run] = {}
    while True:
        while left and idle and (time.monotonic() < deadline or left == len(runs)):
            own = stretches[worker := idle.pop()]
            run = own.popleft() if own else max(stretches.values(), key=len).pop()
            left -= 1
            _runs.start(worker, device, run, _expectation(run.case))
            busy[worker] = run
        if not busy:
            break
        idle.append(worker := first_ready(busy))
        run = busy.pop(worker)
        yield run, _runs.judged(worker, _expectation(run.case))
    for stretch in stretches.values():
        yield from ((run, Outcome("skipped", "the time budget ran out")) for run in stretch)


def _entry(run: Run, outcome: Outcome) -> Entry:
    entry = Entry(id=run.id, status=outcome.status, seconds=round(outcome.seconds, 3))
    if outcome.message:
        entry["message"] = outcome.message
    ran = outcome.status != "skipped"
    if ran and run.case.same_on_every_host and _expectation(run.case).tolerance is None:
        entry["fingerprint"] = fingerprint(outcome.observed)
    return entry


def digest_of(entries: list[Entry]) -> str:
    """Variants that agree count once. Cases combine by exclusive or, and so do shards."""
    results = defaultdict(set)
    for entry in entries:
        if "fingerprint" in entry:
            results[entry["id"].partition("@")[0]].add(entry["fingerprint"])
    digest = 0
    for case, fingerprints in results.items():
        text = " ".join([case, *sorted(fingerprints)])
        digest ^= int(hashlib.sha256(text.encode()).hexdigest()[:32], 16)
    return f"{digest:032x}"


def _save(failure: Failure, folder: Path, report: Report, entry: Entry) -> None:
    entry["file"] = str(_case_file.save(folder, failure, report["device"]))


def _shrink(
    failures: list[Failure], worker: Worker, options: Namespace, report: Report, end: float
) -> None:
    entries = {entry["id"]: entry for entry in report["runs"]}
    end = min(end, time.monotonic() + options.shrink)

    def attempt(run: Run, expectation: Expectation) -> Outcome:
        return _runs.attempt(worker, options.device, run, expectation)

    for failure in failures:
        entry = entries[failure.run.id]
        say(f"{entry['status'].upper()} {entry['id']}: {entry['message']}")
        try:
            _save(shrunk(failure, attempt, end), options.save, report, entry)
        except OSError as error:
            say(f"  it could not be saved: {error}. Name another folder with --save")
        else:
            say(f"  clquant replay {entry['file']}")


def _run_all(cases: list[Case], options: Namespace, report: Report, end: float) -> None:
    """The report has each run as soon as it has ended, and each failure is saved at once."""
    tables = {case: _subjects.variant_table(case) for case in cases}
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(Worker(options.timeout)) for _ in range(options.jobs)]
        report["device"] = device = _runs.opened(workers[0], options.device, tables.values())
        say(_runs.device_line(device))
        runs = [
            Run(case, table, variant)
            for case, table in tables.items()
            for variant in _chosen_variants(case, _runs.variants_of(device, table), options)
        ]
        if cases and not runs:
            raise CommandError(Exit.USAGE, "the device offers no variant that --filter names")
        finished = _outcomes(runs, workers, options.device, end)
        failures = []
        for run, outcome in _console.with_bar(finished, len(runs)):
            report["runs"].append(entry := _entry(run, outcome))
            if outcome.failed:
                failures.append(Failure(run, _expectation(run.case), outcome))
                with contextlib.suppress(OSError):  # it is tried again once it is shrunk
                    _save(failures[-1], options.save, report, entry)
        order = {run.id: at for at, run in enumerate(runs)}
        report["runs"].sort(key=lambda entry: order[entry["id"]])
        _runs.check_machine(device, [each.outcome for each in failures])
        _shrink(failures, workers[0], options, report, end)


def _check_targets(options: Namespace) -> None:
    if _reports.is_one_file(options.json, options.junit):
        raise CommandError(Exit.USAGE, f"--json and --junit both name {options.json}")
    if options.save is not USUAL_FOLDER:  # a run in a read-only folder may never need that
        try:
            _writing.check_folder(options.save)
        except OSError as error:
            message = f"cannot write in {options.save}: {error.strerror}"
            raise CommandError(Exit.USAGE, message) from error


def conform(options: Namespace) -> Exit:
    began = time.monotonic()
    if options.list:
        say("\n".join(case.id for case in _selected(options)))
        return Exit.PASSED
    selection = {name: getattr(options, name) for name in ("quick", "filter", "shard")}
    blank: Report = {"device": None, "digest": None, "runs": [], "counts": {}, "seconds": 0}
    with _reports.kept(
        options, cases_version=_cases.VERSION, selection=selection, **blank
    ) as report:
        _check_targets(options)
        _runs.check_settings()
        try:
            _run_all(_selected(options), options, report, began + options.budget)
        finally:
            report["counts"] = counts = Counter(entry["status"] for entry in report["runs"])
            report["seconds"] = round(time.monotonic() - began, 3)
        report["exit_code"] = code = _runs.exit_for(counts)
        report["digest"] = None if counts["skipped"] else digest_of(report["runs"])
        totals = ", ".join(f"{count} {status}" for status, count in counts.items()) or "no cases"
        say(f"{totals} in {report['seconds']:.0f} s")
        say(f"digest {report['digest']}" if report["digest"] else "no digest: cases were skipped")
    return code
