"""What people read, on streams that may be closed, full or unable to show a character."""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
from collections.abc import Iterable
from typing import TextIO, TypeVar

from clquant._base import _extras
from clquant.rig._endings import CommandError, Exit

Item = TypeVar("Item")


def prepare() -> None:
    """A closed stream becomes the null device, or the next file or pipe would take its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def printable(text: object) -> str:
    """Drivers and files may say anything, and neither XML nor a terminal takes every character."""
    return re.sub("[^\t\n -~\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]", "?", str(text))


def _write(stream: TextIO, text: str) -> None:
    try:
        stream.write(printable(text))
        stream.flush()
    except OSError:
        # At its exit Python would try the unwritten text again, and change the exit code to 120.
        with open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), stream.fileno())
        raise


def say(text: str, end: str = "\n") -> None:
    try:
        _write(sys.stdout, text + end)
    except OSError as error:
        raise CommandError(Exit.USAGE, f"cannot write the standard output: {error}") from error


def complain(text: str, end: str = "\n") -> None:
    with contextlib.suppress(OSError):  # there is nowhere left to say so
        _write(sys.stderr, text + end)


def with_bar(items: Iterable[Item], total: int) -> Iterable[Item]:
    if sys.stderr.isatty():
        try:
            tqdm = _extras.require("tqdm", "progress", "A progress bar").tqdm
            items = tqdm(items, total=total, leave=False)
        except ImportError as error:
            complain(str(error))
    return items
