"""Memory and queues that are shared with PyOpenCL. docs/other-libraries.md has the rules."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from clquant import _core, _dtypes, _extras
from clquant._array import Array, empty
from clquant._context import Context, open_contexts


def _pyopencl() -> Any:
    for part in ("array", "tools"):
        _extras.require(f"pyopencl.{part}", "pyopencl", "sharing with PyOpenCL")
    return sys.modules["pyopencl"]


def queue_of(context: Context) -> Any:
    cl = _pyopencl()
    platform, _, queue, suits_any_loader = _core.opencl_handles(context._handle)
    # PyOpenCL may bring its own loader, which would crash on a handle with no function table.
    if not suits_any_loader and platform not in [each.int_ptr for each in cl.get_platforms()]:
        raise _core.DeviceError(
            f"PyOpenCL cannot reach {context.device.name}: it uses another OpenCL library than "
            "clquant, and this driver lacks cl_khr_icd. Build PyOpenCL against the driver's "
            "library, or copy the array through NumPy"
        )
    return cl.CommandQueue.from_int_ptr(queue)


def _follow(later: Any, earlier: Any, events: Sequence[Any] = ()) -> None:
    """What `later` is given from now on waits for `events`, and for what `earlier` has so far."""
    cl = _pyopencl()
    if earlier is not None and earlier != later:
        events = [*events, cl.enqueue_marker(earlier)]
    for event in events:
        if event.command_queue is not None:
            event.command_queue.flush()
    if events:
        cl.enqueue_barrier(later, wait_for=events)


def shared(array: Array, queue: Any) -> Any:
    cl, own = _pyopencl(), queue_of(array.context)
    if queue is None:
        queue = own
    elif not isinstance(queue, cl.CommandQueue):
        raise TypeError(f"to_pyopencl: queue must be a pyopencl.CommandQueue, not {queue!r:.60}")
    elif queue.context != own.context:
        raise ValueError(
            "to_pyopencl: queue belongs to another OpenCL context than the array. Make it with "
            "pyopencl.CommandQueue(array.context.pyopencl_queue().context)"
        )
    buffer, _, shape, strides, offset, _ = array._view
    memory = cl.Buffer.from_int_ptr(_core.share_buffer(buffer))
    _follow(queue, own)
    return cl.array.Array(queue, shape, array.dtype, data=memory, offset=offset, strides=strides)


def _context_of(array: Any) -> Context:
    memory = array.base_data
    home = memory.get_info(_pyopencl().mem_info.CONTEXT) if array.size else array.context
    for context in open_contexts():
        if _core.opencl_handles(context._handle)[1] == home.int_ptr:
            return context
    raise ValueError(
        "from_pyopencl: the array belongs to another OpenCL context than any clq.Context's. Make "
        "it on clq.current_context().pyopencl_queue(), or copy it with clq.to_device(array.get())"
    )


def _check_place(array: Any) -> None:
    size = array.dtype.itemsize
    place = f"offset {array.offset} and strides {array.strides}"
    if any(each % size for each in (array.offset, *array.strides)):
        raise ValueError(
            f"from_pyopencl: {place} must be multiples of the item size, {size}. Pass a copy"
        )
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    first = array.offset + sum(each for each in reaches if each < 0)
    last = array.offset + sum(each for each in reaches if each > 0)
    if first < 0 or last + size > array.base_data.size:
        raise ValueError(
            f"from_pyopencl: shape {array.shape} with {place} does not lie within its buffer of "
            f"{array.base_data.size} bytes"
        )


def from_pyopencl(array: Any) -> Array:
    """A `pyopencl.array.Array` as a `clq.Array`, on the same memory.

    It must be in a clquant context: see `Context.pyopencl_queue`. Later calls wait for its events
    and for what its queue has been given so far.
    """
    cl = _pyopencl()
    if not isinstance(array, cl.array.Array):
        raise TypeError(f"from_pyopencl takes a pyopencl.array.Array, not {type(array).__name__}")
    memory = array.base_data
    if array.size and not isinstance(memory, cl.Buffer | cl.tools.PooledBuffer):
        raise TypeError(
            f"from_pyopencl: the array must lie in a buffer, not in {type(memory).__name__}. "
            "Make it with the default allocator or a MemoryPool"
        )
    dtype = _dtypes.one_of(array.dtype, _dtypes.STORABLE, "from_pyopencl: the array's type")
    if not array.dtype.isnative:
        raise TypeError(f"from_pyopencl: the array has the other byte order, {array.dtype}")
    context = _context_of(array)
    if not array.size:
        with context:
            return empty(array.shape, dtype)
    _check_place(array)
    # The driver keeps a plain buffer alive, but not host memory, or a claim on PyOpenCL's pool.
    uses_host = memory.get_info(cl.mem_info.FLAGS) & cl.mem_flags.USE_HOST_PTR
    owner = memory if uses_host or not isinstance(memory, cl.Buffer) else None
    buffer, origin = _core.adopt_buffer(context._handle, memory.int_ptr, owner)
    _follow(queue_of(context), array.queue, array.events)
    shape, strides = tuple(map(int, array.shape)), tuple(map(int, array.strides))
    return Array((buffer, dtype, shape, strides, origin + int(array.offset), 0), context)
