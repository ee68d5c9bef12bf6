"""Calls that run on another library's CUDA stream, in memory that the library owns."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from numpy.typing import DTypeLike

from clquant import _core
from clquant._runtime import _launchers
from clquant._runtime._array import Array, Resident, Spec
from clquant._runtime._call import Call
from clquant._runtime._context import Context
from clquant._runtime._devices import devices


@functools.cache
def cuda_context(ordinal: int) -> Context:
    """The "cuda" context of the GPU with this number. A `DeviceError` says why there is none."""
    fault = None
    for device in filter(_launchers.is_nvidia, devices()):
        try:
            if _launchers.cuda_ordinal(device) == ordinal:
                return Context(device, launcher="cuda")
        except _core.DeviceError as error:
            fault = error
    raise fault or _core.NoDeviceError(
        f"CUDA's device {ordinal} is not among the OpenCL devices, so its kernels cannot be "
        "compiled. Install NVIDIA's OpenCL driver, and run `clquant doctor`"
    )


def placeholder(
    context: Context,
    shape: Sequence[int],
    dtype: DTypeLike,
    strides: Sequence[int] | None = None,
    offset: int = 0,
) -> Array:
    """An array with no memory, to plan with. `offset` is the address's remainder by 64, and
    `strides` are in bytes."""
    spec = Spec(shape, dtype)
    buffer = _core.placeholder(context._handle, math.prod(spec.shape) * spec.dtype.itemsize)
    steps = spec._view.strides if strides is None else tuple(strides)
    return Array(spec._view._replace(buffer=buffer, strides=steps, offset=offset), context)


class Launchable:
    """A call on placeholders, planned once. Its placeholders and results are among `arrays`.
    Any other array is read where it is.

    Call it with a stream, the address of a workspace on a multiple of 256, and each array's
    address. Results must not overlap operands. The caller keeps all memory alive in stream order.
    """

    __slots__ = ("_call", "_handle", "waits", "workspace_size")

    def __init__(self, call: Call, arrays: Sequence[Resident]) -> None:
        self._call = call  # it may hold memory that another library has lent
        context, _ = call.placement()
        op, label, arguments = call.lowered()
        arguments["variant"], choice = call.tuned(context)
        views = tuple(each._view for each in arrays)
        self._handle, self.workspace_size, self.waits = _core.make_launchable(
            context._handle, op, label, arguments, views, choice
        )

    def __call__(self, stream: int, workspace: int, *addresses: int) -> None:
        _core.launch(self._handle, stream, workspace, *addresses)
