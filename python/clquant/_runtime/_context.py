"""Contexts, and which one a call uses."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import warnings
import weakref
from typing import TYPE_CHECKING, NoReturn

from clquant import _core
from clquant._runtime import _launchers, _to_pyopencl, _winners
from clquant._runtime._devices import Device, select_device, warn_if_it_cannot_build
from clquant._runtime._launchers import Launcher

if TYPE_CHECKING:
    import pyopencl


class Context:
    """A device in use, with its queue, its memory and its compiled programs.

    Within ``with context:``, this thread's calls on host arrays use it. A call on an `Array` uses
    that array's context. Threads may share a context.

    If the driver aborts work, or its waits keep failing, the context is lost: every later use of it
    or of its arrays raises `DeviceError`, and a new context must take its place.

    Parameters
    ----------
    device : Device, int, str or None, optional
        A `Device`, an index into `devices`, "gpu", "cpu", or part of a name. The best usable device
        that fits is taken. None stands for the variable ``CLQUANT_DEVICE``, or else for any.
    launcher : {"opencl", "cuda"} or None, optional
        The driver that runs the kernels. ``"cuda"`` needs an NVIDIA GPU. It shares memory with
        torch, CuPy and JAX, and all such contexts of one GPU share their arrays. None stands for
        the variable ``CLQUANT_LAUNCHER`` on an NVIDIA GPU, or else for ``"opencl"``.

    Raises
    ------
    NoDeviceError
        If no usable device fits.
    DeviceError
        If the driver fails, the launcher cannot work, or the process was forked after its parent
        loaded the drivers.
    TypeError
        If `device` is of another type.
    ValueError
        If there is no such launcher, or a ``CLQUANT_`` variable has a value that cannot be used.

    Examples
    --------
    >>> with clq.Context() as context:
    ...     sums = clq.row_sums(clq.to_device(np.int8([[1, 2], [3, 4]])))
    >>> sums.context is context
    True
    """

    _simulated_kind: str | None = None  # tests set it in a subclass; see csrc/runtime/context.h

    def __init__(
        self, device: Device | int | str | None = None, *, launcher: Launcher | None = None
    ) -> None:
        self._device = select_device(device)
        wanted = "opencl" if self._simulated_kind else launcher
        self._launcher = _launchers.chosen(self._device, wanted)
        self._is_launcher_named = bool(wanted or _launchers.is_preferred_by_user())
        warn_if_it_cannot_build(self._device)
        self._handle, self._memo = _launchers.opened(
            self._device, self._launcher, self._simulated_kind
        )
        self._winners = _winners.of_device(self._tuning_key)
        _open_contexts.add(self)

    @property
    def device(self) -> Device:
        """The device that it runs on."""
        return self._device

    @property
    def launcher(self) -> Launcher:
        """The driver that runs its kernels: ``"opencl"`` or ``"cuda"``."""
        return self._launcher

    def _shares_arrays_with(self, other: Context | None) -> bool:
        return other is not None and self._handle is other._handle

    @property
    def _tuning_key(self) -> str:
        simulation = f" as a {self._simulated_kind}" if self._simulated_kind else ""
        return f"{self._device.name}{simulation}, driver {self._device.driver_version}"

    @property
    def program_count(self) -> int:
        """How many compiled programs it holds."""
        return _core.program_count(self._handle)

    def finish(self) -> None:
        """Wait for all the work that was enqueued, on any of its queues.

        Raises
        ------
        DeviceError
            If the driver reports a fault, or the context is lost.

        Examples
        --------
        >>> sums = clq.row_sums(clq.to_device(np.int8([[1, 2]])))  # does not wait
        >>> sums.context.finish()
        """
        _core.finish(self._handle)

    def pyopencl_queue(self) -> pyopencl.CommandQueue:
        """Give its own queue to PyOpenCL.

        Returns
        -------
        pyopencl.CommandQueue
            A queue whose work is in order with clquant's. Make programs, further queues and arrays
            in its ``context``.

        Raises
        ------
        ImportError
            If PyOpenCL is not installed.
        DeviceError
            If PyOpenCL cannot reach the device's driver, or the launcher is not OpenCL.

        Examples
        --------
        >>> import pyopencl.array
        >>> queue = clq.current_context().pyopencl_queue()
        >>> clq.from_pyopencl(pyopencl.array.to_device(queue, np.int8([1, 2]))).numpy()
        array([1, 2], dtype=int8)
        """
        if self._launcher != "opencl":
            raise _core.DeviceError(
                'PyOpenCL cannot use a "cuda" context. Make a clq.Context(launcher="opencl")'
            )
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
        launcher = ", through CUDA" if self._launcher == "cuda" else ""
        return f"<clquant.Context on {self._device._summary()}{launcher}>"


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
    """Give the context that this thread's calls on host arrays use.

    Returns
    -------
    Context
        The innermost ``with`` context of this thread, or else the process's default, which is
        opened when it is first needed.

    Raises
    ------
    NoDeviceError
        If the default must be opened, and no usable device is found or fits ``CLQUANT_DEVICE``.

    Examples
    --------
    >>> with clq.Context() as context:
    ...     clq.current_context() is context
    True
    """
    global _default
    if _entered.contexts:
        return _entered.contexts[-1]
    if _default is None:
        with _default_lock:
            _default = _default or Context()
    return _default


def set_device(device: Device | int | str | None) -> None:
    """Choose the process's default device.

    Arrays made earlier stay where they are. If the default context is on that device already, it is
    kept, unless it is lost.

    Parameters
    ----------
    device : Device, int, str or None
        The device, named as for `Context`.

    Raises
    ------
    NoDeviceError
        If no usable device fits.
    DeviceError
        If the driver cannot open it.
    TypeError
        If `device` is of another type.

    Examples
    --------
    >>> context = clq.current_context()
    >>> clq.set_device(context.device)
    >>> clq.current_context() is context
    True
    """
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


# Importing the core turns on a free-threaded Python's GIL, unless the user forbids it.
if not getattr(sys, "_is_gil_enabled", lambda: True)():
    warnings.warn(
        "clquant needs the GIL, which PYTHON_GIL=0 or -X gil=0 keeps off. Drop that setting, or "
        "use clquant and its objects from one thread only",
        RuntimeWarning,
        stacklevel=1,
    )
_core.start_threads(threading.main_thread().ident or 0)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)
