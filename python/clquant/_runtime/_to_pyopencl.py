"""Hands queues and memory to PyOpenCL. docs/guides/other-libraries.md has the rules."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from clquant import _core
from clquant._base import _dtypes, _extras

if TYPE_CHECKING:
    from pyopencl import CommandQueue, Event
    from pyopencl.array import Array as OpenCLArray


class Handles(NamedTuple):
    """A context's OpenCL objects, as addresses."""

    platform: int
    context: int
    queue: int
    suits_any_loader: bool
    predates_loader: bool


def handles_of(context: _core.ContextHandle) -> Handles:
    return Handles(*_core.opencl_handles(context))


def pyopencl() -> Any:
    for part in ("array", "tools"):
        _extras.require(f"pyopencl.{part}", "pyopencl", "sharing with PyOpenCL")
    return sys.modules["pyopencl"]


def _lists(cl: Any, platform: int) -> bool:
    try:
        return any(each.int_ptr == platform for each in cl.get_platforms())
    except cl.LogicError:  # it has found no driver at all
        return False


def queue_of(context: _core.ContextHandle, device_name: str) -> CommandQueue:
    cl = pyopencl()
    handles = handles_of(context)
    # PyOpenCL may bring its own loader, which would crash on a handle with no function table.
    if not handles.suits_any_loader and not _lists(cl, handles.platform):
        raise _core.DeviceError(
            f"PyOpenCL cannot reach {device_name}: it uses another OpenCL library than "
            "clquant, and this driver lacks cl_khr_icd or serves only loaders that list it. Build "
            "PyOpenCL against the driver's library, name the driver in OCL_ICD_VENDORS, or copy "
            "the array through NumPy"
        )
    if handles_of(context).predates_loader:
        raise _core.DeviceError(
            f"PyOpenCL cannot reach this context of {device_name}, which was made before its "
            "loader took up the driver. Call pyopencl.get_platforms() before clquant's first "
            "call, or make the arrays in a new clq.Context()"
        )
    queue: CommandQueue = cl.CommandQueue.from_int_ptr(handles.queue)
    return queue


def follow(later: CommandQueue, earlier: CommandQueue | None, events: Sequence[Event] = ()) -> None:
    """What `later` is given from now on waits for `events`, and for what `earlier` has so far."""
    cl = pyopencl()
    if earlier is not None and earlier != later:
        events = [*events, cl.enqueue_marker(earlier)]
    for event in events:
        if event.command_queue is not None:
            event.command_queue.flush()
    if events:
        cl.enqueue_barrier(later, wait_for=events)


def shared(view: _core.View, own: CommandQueue, queue: CommandQueue | None) -> OpenCLArray:
    """PyOpenCL's array for a view in the context whose queue is `own`."""
    cl = pyopencl()
    if queue is None:
        queue = own
    elif not isinstance(queue, cl.CommandQueue):
        raise TypeError(f"to_pyopencl: queue must be a pyopencl.CommandQueue, not {queue!r:.60}")
    elif queue.context != own.context:
        raise ValueError(
            "to_pyopencl: queue belongs to another OpenCL context than the array. Make it with "
            "pyopencl.CommandQueue(array.context.pyopencl_queue().context)"
        )
    buffer, name, shape, strides, offset, _ = view
    memory = cl.Buffer.from_int_ptr(_core.share_buffer(buffer))
    follow(queue, own)
    array: OpenCLArray = cl.array.Array(
        queue, shape, _dtypes.named(name), data=memory, offset=offset, strides=strides
    )
    return array
