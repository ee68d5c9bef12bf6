"""A process that calls drivers on the command's behalf, and may crash or hang in its place."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from clquant import _core

_KEPT_OUTPUT = 2000
_SPAWN = multiprocessing.get_context("spawn")


class JournalLine(NamedTuple):
    """See csrc/runtime/journal.h."""

    event: str
    subject: str
    detail: str


@dataclass
class Reply:
    status: str
    """"done", "crash", "timeout", or the name of the exception that the job raised."""
    value: Any = None
    message: str = ""
    journal: list[JournalLine] = field(default_factory=list)
    seconds: float = 0.0


def _end_with_parent(folder: Path) -> NoReturn:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    shutil.rmtree(folder, ignore_errors=True)  # a parent that was killed could not
    os._exit(1)


def _serve(connection: Connection, folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()
    with open(folder / "output", "ab") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    tempfile.tempdir = str(folder)  # a process that is killed cannot remove what it made
    _core.open_journal(os.fsencode(folder / "journal"))
    while True:
        try:
            job, arguments = connection.recv()
        except (EOFError, OSError):
            _end_with_parent(folder)
        try:
            reply = Reply("done", job(*arguments))
        except Exception as error:
            message = f"{error}\n{getattr(error, 'log', None) or ''}".strip()
            reply = Reply(type(error).__name__, message=message)
        _send(connection, reply)


def _ending(code: int | None) -> str:
    if code is not None and code < 0:
        return f"the process was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"the process exited with code {code}"


class Worker:
    """Takes one job at a time, and starts a process whenever it has none."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._process: BaseProcess | None = None
        self._folder = tempfile.TemporaryDirectory(prefix="clquant-worker-")

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._folder.cleanup()

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join(5)  # one that is stuck in the kernel's driver cannot be waited for
            self._connection.close()
            self._process = None

    def start(self, job: Callable[..., Any], *arguments: Any, at_least: float = 0) -> None:
        folder = Path(self._folder.name)
        for name in ("output", "journal"):
            (folder / name).write_bytes(b"")
        if not self._process:
            self._connection, theirs = _SPAWN.Pipe()
            process = _SPAWN.Process(target=_serve, args=(theirs, folder), daemon=True)
            process.start()
            self._process = process  # only now, since one that has not started cannot be stopped
            theirs.close()
        # A large job fills the pipe, and a process that is starting or stuck does not drain it.
        threading.Thread(
            target=_send, args=(self._connection, (job, arguments)), daemon=True
        ).start()
        self._began, self._limit = time.monotonic(), max(self._timeout, at_least)

    def _left(self) -> float:
        return max(self._began + self._limit - time.monotonic(), 0)

    def _written(self, name: str) -> str:
        return Path(self._folder.name, name).read_text("utf-8", "replace")

    def _received(self) -> Reply:
        if not self._connection.poll(self._left()):
            return Reply("timeout", message=f"there was no answer in {self._limit:g} s")
        try:
            reply: Reply = self._connection.recv()
        except (EOFError, OSError):
            assert self._process
            self._process.join(5)
            return Reply("crash", message=_ending(self._process.exitcode))
        return reply

    def reply(self) -> Reply:
        reply = self._received()
        reply.seconds = time.monotonic() - self._began
        if reply.status in ("crash", "timeout"):
            self.stop()
        if reply.status != "done":
            reply.message = f"{reply.message}\n{self._written('output')[-_KEPT_OUTPUT:]}".strip()
        lines = (line.split("\t", 2) for line in self._written("journal").splitlines())
        reply.journal = [JournalLine(*line) for line in lines if len(line) == 3]
        return reply

    def call(self, job: Callable[..., Any], *arguments: Any) -> Reply:
        self.start(job, *arguments)
        return self.reply()


def _send(connection: Connection, message: Any) -> None:
    with contextlib.suppress(OSError):  # the other process has gone, which the next read finds
        connection.send(message)


def first_ready(busy: Iterable[Worker]) -> Worker:
    """The first to answer, die or run out of time."""
    workers = {each._connection: each for each in busy}
    soonest = min(workers.values(), key=Worker._left)
    ready: Any = wait(list(workers), soonest._left())
    return workers[ready[0]] if ready and soonest._left() else soonest
