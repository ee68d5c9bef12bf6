"""A case in one variant: sending it to a worker, and judging what comes back."""

from __future__ import annotations

import importlib.metadata
import platform
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from clquant._runtime import _devices, _installation, _launchers, _pocl_cache
from clquant.rig import _jobs
from clquant.rig._case import Case, Values
from clquant.rig._endings import CommandError, Exit
from clquant.rig._expectation import Expectation
from clquant.rig._worker import Reply, Worker

_SECONDS_TO_OPEN = 30  # however short the limit for a case is
_EXITS = {
    "passed": Exit.PASSED,
    "skipped": Exit.PASSED,
    "machine": Exit.USAGE,
    "no device": Exit.NO_DEVICE,
    "crash": Exit.CRASH,
    "timeout": Exit.CRASH,
}
_STATUSES = {"crash": "crash", "timeout": "timeout", "SetAsideError": "wrong"}


def exit_for(statuses: Iterable[str]) -> Exit:
    return max((_EXITS.get(each, Exit.WRONG) for each in statuses), default=Exit.PASSED)


def check_settings() -> None:
    """A bad setting would otherwise be met in a worker, and be taken for the device's fault."""
    try:
        _installation.cache_limit()
        _launchers.preferred()
        _launchers.calls_directly()
    except ValueError as error:
        raise CommandError(Exit.USAGE, str(error)) from error


def versions() -> dict[str, str]:
    try:
        own = importlib.metadata.version("clquant")
    except importlib.metadata.PackageNotFoundError:
        own = "not installed"
    return {
        "clquant": own,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "system": platform.platform(),
    }


@dataclass(frozen=True)
class Run:
    case: Case
    table: str | None
    variant: str

    @property
    def id(self) -> str:
        return f"{self.case.id}@{self.variant}"


class Program(NamedTuple):
    path: str
    options: str


class Fault(NamedTuple):
    status: str
    message: str


@dataclass(frozen=True)
class Outcome:
    status: str
    """"passed", "wrong", "error", "crash", "timeout" or "skipped"."""
    message: str = ""
    seconds: float = 0.0
    observed: tuple[Values, ...] = ()
    programs: list[Program] = field(default_factory=list)
    """Those that it used or was building."""

    @property
    def failed(self) -> bool:
        return exit_for([self.status]) != Exit.PASSED


def failure_of(reply: Reply) -> Fault:
    """Of a job that was not done."""
    if reply.status in _STATUSES:
        return Fault(_STATUSES[reply.status], reply.message)
    return Fault("error", f"{reply.status}: {reply.message}")


def machine_fault(device: dict[str, Any]) -> str | None:
    """What keeps a sound driver from building programs, as a full disk does."""
    return _pocl_cache.lasting_fault() if _devices.is_pocl(device["platform_version"]) else None


def check_machine(device: dict[str, Any], failures: list[Outcome]) -> None:
    """Failures that gave no values say nothing of the device, if the machine explains them."""
    if failures and not any(each.observed for each in failures) and (why := machine_fault(device)):
        raise CommandError(Exit.USAGE, f"{why}. To test the device, {_pocl_cache.CURE}")


def opened(
    worker: Worker, wanted: int | str | None, tables: Iterable[str | None]
) -> dict[str, Any]:
    names = sorted({each for each in tables if each})
    worker.start(_jobs.open_device, wanted, names, at_least=_SECONDS_TO_OPEN)
    reply = worker.reply()
    if reply.status != "done":
        code = Exit.CRASH if reply.status in ("crash", "timeout") else Exit.NO_DEVICE
        raise CommandError(
            code, f"no device could be opened: {reply.message}. Run `clquant doctor`"
        )
    device: dict[str, Any] = reply.value
    return device


def variants_of(device: dict[str, Any], table: str | None) -> list[str]:
    return list(device["variants"][table]) if table else ["portable"]


def device_line(device: dict[str, Any]) -> str:
    launcher = ", through CUDA" if device.get("launcher") == "cuda" else ""
    return f"{device['name']} ({device['kind']}), driver {device['driver_version']}{launcher}"


def start(worker: Worker, wanted: int | str | None, run: Run, expectation: Expectation) -> None:
    worker.start(_jobs.run_case, wanted, run.case, run.table, run.variant, expectation.results)


def judged(worker: Worker, expectation: Expectation) -> Outcome:
    reply = worker.reply()
    used = (Program(x.subject, x.detail) for x in reply.journal if x.event == "program")
    programs = list(dict.fromkeys(used))
    if reply.status == "done":
        results = reply.value.results
        faults = [*expectation.differences(results), *reply.value.stray_writes]
        status = "wrong" if faults else "passed"
        outcome = Outcome(status, "; ".join(faults), reply.seconds, results, programs)
    else:
        outcome = Outcome(*failure_of(reply), reply.seconds, programs=programs)
    if reply.status != "done" or reply.value.stray_writes:
        worker.stop()  # its context or its memory may be damaged, and would fail later cases
    return outcome


def attempt(
    worker: Worker, wanted: int | str | None, run: Run, expectation: Expectation
) -> Outcome:
    start(worker, wanted, run, expectation)
    return judged(worker, expectation)
