"""Takes other libraries' arrays through DLPack."""

from __future__ import annotations

import types
from typing import Any, Protocol

import numpy as np

from clquant import _core
from clquant._base import _dtypes
from clquant._runtime import _dlpack
from clquant._runtime._array import Array, empty, to_device
from clquant._runtime._context import Context
from clquant._runtime._dlpack import DeviceType, Tensor
from clquant._runtime._launching import cuda_context


class Producer(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...


def _taken(x: Producer, stream: int | None) -> Tensor:
    try:
        capsule = x.__dlpack__(stream=stream, max_version=_dlpack.VERSION)
    except TypeError:  # as the protocol prescribes for a producer from before version 1
        capsule = x.__dlpack__(stream=stream)
    return Tensor(*_core.read_capsule(capsule))


def _copied_from_host(tensor: Tensor) -> Array:
    dtype = _dtypes.named(_dlpack.dtype_of(tensor))
    if 0 in tensor.shape:
        return empty(tensor.shape, dtype)
    interface = {
        "version": 3,
        "data": (tensor.address, True),
        "typestr": f"=u{dtype.itemsize}",
        "shape": tensor.shape,
        "strides": _dlpack.byte_strides(tensor),
    }
    lender = types.SimpleNamespace(__array_interface__=interface, owner=tensor.owner)
    return to_device(np.asarray(lender).view(dtype))


def _where_it_lies(tensor: Tensor, context: Context) -> Array:
    dtype = _dlpack.dtype_of(tensor)
    if 0 in tensor.shape:  # such an array has no address
        with context:
            return empty(tensor.shape, dtype)
    if tensor.address % _dtypes.named(dtype).itemsize:
        raise ValueError("from_dlpack: x does not start on a multiple of its type's size. Copy it")
    read_only = bool(tensor.flags & _dlpack.Flags.READ_ONLY)
    buffer, offset = _core.adopt_address(context._handle, tensor.address, read_only, tensor.owner)
    return Array((buffer, dtype, tensor.shape, _dlpack.byte_strides(tensor), offset, 0), context)


def from_dlpack(x: Producer) -> Array:
    """Use an array of torch, CuPy, JAX or any other library that speaks DLPack.

    An array in CUDA memory is not copied. It lives in a ``"cuda"`` context, whose later work
    follows what the library has enqueued so far. Dropping the last view of it waits for the
    context's work, and then lets the library free it. An array in host memory is copied, as by
    `to_device`.

    Parameters
    ----------
    x : object
        An array with the methods ``__dlpack__`` and ``__dlpack_device__``.

    Returns
    -------
    Array
        The same values, with the same shape and type.

    Raises
    ------
    TypeError
        If `x` has no such methods, or a type that no `Array` has.
    BufferError
        If `x` is on another kind of device, or its library will not share it.
    DeviceError
        If the CUDA launcher cannot work on that GPU. The message says why.

    Examples
    --------
    >>> clq.row_sums(clq.from_dlpack(np.int8([[1, 2], [3, 4]]))).numpy().tolist()
    [3, 7]
    """
    if isinstance(x, Array):
        return x
    if not (hasattr(x, "__dlpack__") and hasattr(x, "__dlpack_device__")):
        raise TypeError(
            f"from_dlpack: a {type(x).__name__} does not speak DLPack. Use clq.to_device"
        )
    place = _dlpack.Place(*x.__dlpack_device__())
    if place.type in (DeviceType.CPU, DeviceType.CUDA_HOST):
        return _copied_from_host(_taken(x, None))
    if place.type not in (DeviceType.CUDA, DeviceType.CUDA_MANAGED):
        raise BufferError(
            f"from_dlpack: x is on DLPack's device type {int(place.type)}, which is neither the "
            "host nor CUDA. Copy it to the host first"
        )
    context = cuda_context(place.id)
    return _where_it_lies(_taken(x, _core.own_stream(context._handle)), context)
