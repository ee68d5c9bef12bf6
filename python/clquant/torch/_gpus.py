"""Which of torch's devices clquant can launch on, and how their tensors reach its operators."""

from __future__ import annotations

import contextlib
import functools
import warnings
from typing import Any

import torch
from numpy.typing import NDArray

import clquant as clq
from clquant import _core
from clquant._runtime._launching import Launchable, cuda_context
from clquant.torch._floats import to_numpy, to_torch


@functools.cache
def context_of(device: torch.device) -> clq.Context | None:
    """None if the device's tensors go through the host."""
    if device.type != "cuda":
        return None
    try:
        if torch.version.hip:
            raise clq.DeviceError("this torch is for AMD's GPUs, and the launcher is for NVIDIA's")
        return cuda_context(device.index)
    except clq.DeviceError as error:
        warnings.warn(
            f"clquant cannot launch on torch's streams on {device}, so its tensors go through the "
            f"host, which is far slower: {error}",
            stacklevel=2,
        )
        return None


def warn_if_left_behind(module: torch.device, tensor: torch.device) -> None:
    if module.type != tensor.type and context_of(tensor):
        warnings.warn(
            f"a quantized layer is on {module} and its input on {tensor}, so each call goes "
            f"through the host, which is far slower. Call model.to({str(tensor)!r})",
            stacklevel=2,
        )


def using(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Makes the GPU's context the current one, if the device has one."""
    return context_of(device) or contextlib.nullcontext()


def current_stream(index: int) -> int:
    """torch's public function takes as long as a launch."""
    return torch._C._cuda_getCurrentRawStream(index)


def launch(launchable: Launchable, *tensors: torch.Tensor) -> None:
    """On the current stream of the tensors' GPU. They are dense and aligned."""
    workspace = tensors[0].new_empty(launchable.workspace_size, dtype=torch.uint8)
    addresses = [each.data_ptr() for each in (workspace, *tensors)]
    launchable(current_stream(workspace.device.index), *addresses)


def is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return bool(torch.cuda.is_current_stream_capturing())


def imported(tensor: torch.Tensor) -> clq.Array:
    """Its memory, after the current stream's work so far."""
    with torch.cuda.device(tensor.device):
        return clq.from_dlpack(tensor.detach())


def exported(array: clq.Array) -> torch.Tensor:
    """A copy from torch's allocator."""
    dtype, index = getattr(torch, array.dtype.name), array.__dlpack_device__()[1]
    tensor = torch.empty(array.shape, dtype=dtype, device=torch.device("cuda", index))
    imported(tensor)[...] = array
    return tensor


def operand_of(tensor: torch.Tensor) -> NDArray[Any] | clq.Array:
    """Floats as an operator takes them, on their GPU if they can stay there."""
    if context_of(tensor.device) is None:
        return to_numpy(tensor)
    return imported(tensor.float() if tensor.element_size() == 1 else tensor.resolve_neg())


def tensor_of(result: NDArray[Any] | clq.Array) -> torch.Tensor:
    return exported(result) if isinstance(result, clq.Array) else to_torch(result)


def free_idle_memory(device: torch.device) -> None:
    """torch cannot use what clquant's pool keeps after quantizing."""
    if context := context_of(device):
        _core.drain_pool(context._handle)
