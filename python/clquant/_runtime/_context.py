"""Contexts, and which one a call uses."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import weakref
from typing import Any, NoReturn

from clquant import _core
from clquant._runtime import _installation, _to_pyopencl, _winners
from clquant._runtime._devices import Device, select_device


class Context:
    """A device in use, with its queue, its memory and its compiled programs.

    `device` is a `Device`, an index into `devices()`, "gpu", "cpu", or part of a name. Within
    `with context:`, this thread's calls on host arrays use it. Threads may share a context.
    """

    _simulated_kind: str | None = None  # tests set it in a subclass; see csrc/runtime/context.h

    def __init__(self, device: Device | int | str | None = None) -> None:
        self._device = select_device(device)
        self._handle = _core.create_context(
            self._device._index,
            _installation.cache_folder(),
            _installation.cache_limit(),
            self._simulated_kind,
        )
        self._memo = _core.create_memo(self._handle)
        self._winners = _winners.of_device(self._tuning_key)
        _open_contexts.add(self)

    @property
    def device(self) -> Device:
        return self._device

    @property
    def _tuning_key(self) -> str:
        simulation = f" as a {self._simulated_kind}" if self._simulated_kind else ""
        return f"{self._device.name}{simulation}, driver {self._device.driver_version}"

    @property
    def program_count(self) -> int:
        """How many compiled programs it holds."""
        return _core.program_count(self._handle)

    def finish(self) -> None:
        """Wait for all the work that was enqueued, on any of its queues."""
        _core.finish(self._handle)

    def pyopencl_queue(self) -> Any:
        """Its own queue as a `pyopencl.CommandQueue`, whose work is in order with clquant's."""
        return _to_pyopencl.queue_of(self._handle, self._device.name)

    def __copy__(self) -> Context:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a clq.Context, and any Plan or Queue, lives in one process and cannot be pickled. "
            "Send context.device, and call clq.set_device(device) in the worker"
        )

    def __enter__(self) -> Context:
        _entered.contexts.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.contexts.pop()

    def __repr__(self) -> str:
        return f"<clquant.Context on {self._device._summary()}>"


class _Entered(threading.local):
    def __init__(self) -> None:
        self.contexts: list[Context] = []


_entered = _Entered()
_open_contexts: weakref.WeakSet[Context] = weakref.WeakSet()
_default: Context | None = None
_default_lock = threading.Lock()


def open_contexts() -> list[Context]:
    return list(_open_contexts)


def context_in_use() -> Context | None:
    """The current context, if it has been opened."""
    return _entered.contexts[-1] if _entered.contexts else _default


def current_context() -> Context:
    """The innermost `with` context of this thread, or else the process's default."""
    global _default
    if _entered.contexts:
        return _entered.contexts[-1]
    if _default is None:
        with _default_lock:
            _default = _default or Context()
    return _default


def set_device(device: Device | int | str | None) -> None:
    """Choose the process's default device. Arrays made earlier stay where they are."""
    global _default
    chosen = select_device(device)
    with _default_lock:
        if _default is None or _default.device != chosen or _core.is_lost(_default._handle):
            _default = Context(chosen)


@atexit.register
def _finish_all() -> None:
    """A driver that is still compiling or computing when the process exits can crash it. A process
    that ends on Ctrl-C does not exit, but is killed by the signal."""
    if getattr(sys, "last_type", None) is KeyboardInterrupt and not hasattr(sys, "ps1"):
        _core.give_up_drivers()
        return
    for context in open_contexts():
        _core.finish_at_exit(context._handle)
    for context in open_contexts():
        with contextlib.suppress(_core.DeviceError, MemoryError):
            context.finish()


def _renew_lock() -> None:
    """A fork may catch the lock held, and the child must reach its error instead of hanging."""
    global _default_lock
    _default_lock = threading.Lock()


_core.start_threads(threading.main_thread().ident or 0)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)
