"""Arrays in DLPack's terms. docs/guides/other-libraries.md has the rules."""

from __future__ import annotations

import enum
import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

from clquant import _core
from clquant._base import _dtypes
from clquant._runtime import _launchers
from clquant._runtime._context import Context

VERSION = (1, 0)
_LEGACY_STREAM = 1
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
_FLOAT8_CODES = {
    "e3m4": 7,
    "e4m3": 8,
    "e4m3b11fnuz": 9,
    "e4m3fn": 10,
    "e4m3fnuz": 11,
    "e5m2": 12,
    "e5m2fnuz": 13,
    "e8m0fnu": 14,
}


class DeviceType(enum.IntEnum):
    CPU = 1
    CUDA = 2
    CUDA_HOST = 3
    OPENCL = 4
    CUDA_MANAGED = 13


class Flags(enum.IntFlag):
    READ_ONLY = 1
    COPIED = 2


class Place(NamedTuple):
    type: int
    id: int


class Element(NamedTuple):
    code: int
    bits: int
    lanes: int = 1


class Tensor(NamedTuple):
    """What a capsule holds. Its memory lasts as long as `owner`."""

    owner: object
    address: int
    place: tuple[int, int]
    element: tuple[int, int, int]
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    """In elements. None stands for C order."""
    flags: int


HOST = Place(DeviceType.CPU, 0)


def _element_of(dtype: str) -> Element:
    kind = dtype.rstrip("0123456789")
    return Element(_CODES[kind], int(dtype.removeprefix(kind) or 8))


ELEMENTS = {dtype: _element_of(dtype) for dtype in _dtypes.PLAIN}
ELEMENTS |= {f"float8_{name}": Element(code, 8) for name, code in _FLOAT8_CODES.items()}


def _lent_element(dtype: str) -> Element:
    if dtype not in ELEMENTS:
        raise BufferError(
            f"__dlpack__: other libraries pack {dtype}, but an Array has one to a byte. "
            'Cast it to "float8_e4m3fn", which holds every value'
        )
    return ELEMENTS[dtype]


def place_of(context: Context) -> Place:
    if context.launcher == "cuda":
        return Place(DeviceType.CUDA, _launchers.cuda_ordinal(context.device))
    return Place(DeviceType.OPENCL, context.device._index)


def _capsule(tensor: Tensor, max_version: tuple[int, int] | None) -> object:
    is_versioned = max_version is not None and max_version[0] >= VERSION[0]
    if tensor.flags & Flags.READ_ONLY and not is_versioned:
        raise BufferError(
            "__dlpack__: the array is read-only, which this consumer cannot be told. Pass a copy"
        )
    return _core.make_capsule(tensor, is_versioned)


def host_capsule(copy: NDArray[Any], max_version: tuple[int, int] | None) -> object:
    strides = tuple(each // copy.itemsize for each in copy.strides)
    element = _lent_element(copy.dtype.name)
    tensor = Tensor(copy, copy.ctypes.data, HOST, element, copy.shape, strides, Flags.COPIED)
    return _capsule(tensor, max_version)


def device_capsule(
    view: _core.View,
    context: Context,
    stream: int | None,
    max_version: tuple[int, int] | None,
    is_copy: bool,
) -> object:
    """The consumer's stream then follows all the work that has used the array."""
    buffer, dtype, shape, strides, offset, _ = view
    if context.launcher != "cuda":
        raise BufferError(
            "__dlpack__: no other library can use the memory of an OpenCL context. Take a copy "
            'with .numpy(), or on NVIDIA make the array in a clq.Context(launcher="cuda")'
        )
    if any(stride < 0 and size > 1 for size, stride in zip(shape, strides, strict=True)):
        raise BufferError(
            "__dlpack__: the array runs backwards along an axis, which few libraries can take. "
            "Ask for copy=True, or pass copy.deepcopy(array)"
        )
    if stream is not None and (not isinstance(stream, int) or stream < -1):
        raise ValueError(f"__dlpack__: stream must be a CUDA stream's handle, not {stream!r:.60}")
    element = _lent_element(dtype)
    start, read_only = _core.lend_buffer(buffer, stream or _LEGACY_STREAM)
    steps = tuple(abs(each) * 8 // element.bits for each in strides)
    flags = Flags.READ_ONLY * read_only | Flags.COPIED * is_copy
    tensor = Tensor(buffer, start + offset, place_of(context), element, shape, steps, flags)
    return _capsule(tensor, max_version)


def dtype_of(tensor: Tensor) -> str:
    for dtype, element in ELEMENTS.items():
        if element == tensor.element:
            return dtype
    code, bits, lanes = tensor.element
    raise TypeError(
        f"from_dlpack: x must hold one of {', '.join(ELEMENTS)}, not DLPack's type {code} of "
        f"{bits * lanes} bits. Convert it, or view its bits as integers"
    )


def byte_strides(tensor: Tensor) -> tuple[int, ...]:
    size = tensor.element[1] // 8
    if tensor.strides is None:
        return tuple(
            size * math.prod(tensor.shape[axis + 1 :]) for axis in range(len(tensor.shape))
        )
    return tuple(size * each for each in tensor.strides)
