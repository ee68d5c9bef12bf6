"""Where arrays and calls meet clquant._graph, which records calls instead of running them."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any, Protocol

from clquant._runtime._view import View


class Recorder(Protocol):
    """Each method gives what the call would, with traced arrays for its results."""

    def record(self, op: str, label: str, arguments: dict[str, Any]) -> list[Any]: ...
    def copied(self, view: View) -> Any: ...
    def empty(self, view: View) -> Any: ...


@dataclass(eq=False, slots=True)
class Storage:
    """Stands for the buffer in a traced array's view. A write gives it another value."""

    recorder: Recorder
    value: int
    size: int
    is_input: bool = False


def storage_of(view: object) -> Storage | None:
    buffer: object = view.buffer if isinstance(view, View) else None
    return buffer if isinstance(buffer, Storage) else None


class _Capturing(threading.local):
    recorder: Recorder | None = None


capturing = _Capturing()
"""Has the recorder while this thread runs a function for `clq.capture`."""
