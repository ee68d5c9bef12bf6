"""A layer's rotation, on torch's tensors."""

from __future__ import annotations

import torch

from clquant._ops.hadamard import ROTATIONS, hadamard
from clquant.torch import _gpus


def rotated(x: torch.Tensor, rotation: str | None, *, inverse: bool = False) -> torch.Tensor:
    """float32 rows, without a gradient. The inverse is also the transpose."""
    if rotation is None:
        return x
    rows = hadamard(_gpus.operand_of(x), block_size=ROTATIONS[rotation], inverse=inverse)
    return _gpus.tensor_of(rows).to(x.device)
