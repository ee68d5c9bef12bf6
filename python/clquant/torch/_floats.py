"""Float modules and tensors, in the terms that a layer takes."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from clquant._base import _dtypes


def linear_kinds() -> tuple[type[nn.Module], ...]:
    """A model can only hold a Conv1D if transformers has been imported."""
    utilities = sys.modules.get("transformers.pytorch_utils")
    return (nn.Linear, utilities.Conv1D) if utilities else (nn.Linear,)


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode without gradients, after which each module has the mode that it had."""
    with contextlib.ExitStack() as undo, torch.no_grad():
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        yield


def weight_of(module: nn.Module) -> torch.Tensor:
    """In training mode a parametrization may draw random numbers, or step as spectral_norm does."""
    with evaluating(module):
        weight: Any = module.weight
        return torch.Tensor.detach(weight)


def matrix_of(module: nn.Module) -> torch.Tensor:
    """A linear module's weight as `[out, in]`."""
    return weight_of(module) if isinstance(module, nn.Linear) else weight_of(module).T


def name_of(dtype: torch.dtype) -> str:
    """NumPy's and ml_dtypes' name for it."""
    return str(dtype).removeprefix("torch.")


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(_dtypes.named("bfloat16"))
    return (tensor.float() if tensor.element_size() == 1 else tensor).numpy(force=True)


def to_torch(array: NDArray[Any]) -> torch.Tensor:
    if (name := array.dtype.name) in _dtypes.FROM_ML_DTYPES:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, name))
    return torch.from_numpy(array)


def near(x: torch.Tensor) -> torch.Tensor:
    """On its own device if that has float64 and rounds quotients as the host does."""
    return x if x.is_cuda else x.cpu()


def smoothed(x: torch.Tensor, factors: NDArray[Any] | None) -> torch.Tensor:
    """What a layer with these factors quantizes."""
    if factors is None:
        return x
    x = near(x)
    return x.float() / torch.from_numpy(np.array(factors, np.float32)).to(x.device)
