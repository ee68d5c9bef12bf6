"""How the command ends: its exit code for each cause, and the signals that stop it."""

from __future__ import annotations

import contextlib
import enum
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from clquant import _core

_SIGNALLED = 128  # a shell adds the signal's number to it
_STOPS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Exit(enum.IntEnum):
    PASSED = 0
    WRONG = 1
    USAGE = 2
    NO_DEVICE = 3
    CRASH = 4


class CommandError(Exception):
    def __init__(self, code: Exit, message: str) -> None:
        super().__init__(message)
        self.code = code


class Stopped(KeyboardInterrupt):
    def __init__(self, by: signal.Signals) -> None:
        self.by = by


class Ending(NamedTuple):
    """Why a run ended early, as its report has it."""

    exit_code: int
    error: str


KILLED = Ending(_SIGNALLED + 9, "the run has not ended yet, or it was killed")


def ending_for(error: BaseException) -> Ending:
    """Never Exit.WRONG, which is what Python would make of an exception."""
    if isinstance(error, KeyboardInterrupt):
        by = error.by if isinstance(error, Stopped) else signal.SIGINT
        return Ending(_SIGNALLED + by, f"the run was interrupted by {by.name}")
    if isinstance(error, CommandError):
        return Ending(error.code, str(error))
    if isinstance(error, _core.DeviceError):
        missing = isinstance(error, _core.NoDeviceError)
        return Ending(Exit.NO_DEVICE if missing else Exit.CRASH, str(error))
    if isinstance(error, OSError):
        return Ending(Exit.USAGE, str(error))
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}, line {frame.lineno}"
    return Ending(Exit.USAGE, f"clquant itself failed in {place}: {type(error).__name__}: {error}")


def _stop(number: int, _: object) -> None:
    # `timeout` and terminals send two, and the second must not cut the report short.
    if not isinstance(sys.exc_info()[1], Stopped):
        raise Stopped(signal.Signals(number))


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """In it, a signal to stop raises `Stopped`. One that is ignored, as under nohup, stays so."""
    usual = (signal.SIG_DFL, signal.default_int_handler)
    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each in _STOPS if is_main and signal.getsignal(each) in usual]
    before = {each: signal.signal(each, _stop) for each in taken}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def end_by_signal(stopped: Stopped) -> None:
    """A shell leaves its loop only if the command died of the signal. Nor does this wait for the
    device, as an exit does. On Windows it would exit with 3, which has another meaning here."""
    if sys.platform != "win32":
        signal.signal(stopped.by, signal.SIG_DFL)
        signal.raise_signal(stopped.by)
