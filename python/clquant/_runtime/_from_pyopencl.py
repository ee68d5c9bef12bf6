"""Takes in PyOpenCL's arrays. docs/guides/other-libraries.md has the rules."""

from __future__ import annotations

from typing import Any

from clquant import _core
from clquant._base import _dtypes
from clquant._runtime._array import Array, empty
from clquant._runtime._context import Context, open_contexts
from clquant._runtime._to_pyopencl import follow, handles_of, pyopencl


def _context_of(array: Any) -> Context:
    memory = array.base_data
    home = memory.get_info(pyopencl().mem_info.CONTEXT) if array.size else array.context
    for context in open_contexts():
        if context.launcher == "opencl" and handles_of(context._handle).context == home.int_ptr:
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
    """View a PyOpenCL array as an `Array`, on the same memory.

    Later calls wait for its events and for what its queue has been given so far.

    Parameters
    ----------
    array : pyopencl.array.Array
        It must be in a clquant context: see `Context.pyopencl_queue`.

    Returns
    -------
    Array
        A view with the same shape, type and strides, in the `Context` that the memory belongs to.

    Raises
    ------
    TypeError
        If `array` is not a PyOpenCL array in a buffer, or has a type or a byte order that an
        `Array` cannot have.
    ValueError
        If it is in another OpenCL context, reaches outside its buffer, or has an offset or a stride
        that is no multiple of its item size, or if the buffer restricts reading or writing.
    ImportError
        If PyOpenCL is not installed.

    Examples
    --------
    >>> import pyopencl.array
    >>> queue = clq.current_context().pyopencl_queue()
    >>> theirs = pyopencl.array.to_device(queue, np.int8([[1, 2], [3, 4]]))
    >>> clq.row_sums(clq.from_pyopencl(theirs)).numpy().tolist()
    [3, 7]
    """
    cl = pyopencl()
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
    follow(context.pyopencl_queue(), array.queue, array.events)
    shape, strides = tuple(map(int, array.shape)), tuple(map(int, array.strides))
    return Array((buffer, dtype, shape, strides, origin + int(array.offset), 0), context)
