"""A module's bias: a parameter of the model's type, which its layer adds as float32."""

from __future__ import annotations

import torch
from torch import nn

from clquant.torch import _stored
from clquant.torch._floats import to_numpy


def frozen(tensor: torch.Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


def bytes_of(bias: torch.Tensor | None) -> bytes | None:
    return None if bias is None or bias.is_meta else to_numpy(bias).tobytes()


def exact_of(
    layer: _stored.Layer, shown: torch.Tensor | None, former: torch.Tensor | None
) -> torch.Tensor | None:
    """The layer's bias, if `shown` is not all of it. A graph may hold the `former` tensor."""
    if layer.bias is None or shown is None:
        return None
    exact = torch.from_numpy(layer.bias.copy()).to(shown.device)
    if former is not None and (former.shape, former.device) == (exact.shape, exact.device):
        return former.copy_(exact)
    return None if torch.equal(exact.to(shown.dtype).float(), exact) else exact


def widened(shown: torch.Tensor, exact: torch.Tensor | None) -> torch.Tensor:
    """What a layer adds. A value that a cast has rounded stays exact until it is written to."""
    if exact is None or exact.shape != shown.shape:
        return shown.float()
    exact = exact.to(shown.device)
    return torch.where(shown == exact.to(shown.dtype), exact, shown.float())
