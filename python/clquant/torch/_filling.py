"""The float tensors of a checkpoint, checked against the model that they are for."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch
from torch import nn

from clquant.checkpoints import Checkpoint
from clquant.torch._floats import to_torch
from clquant.torch._inputs import pulled_back
from clquant.torch._names import Names, Read
from clquant.torch._places import weight_key

_MOST_NAMES = 4


def listing(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _MOST_NAMES} more" if listed[_MOST_NAMES:] else ""
    return ", ".join(listed[:_MOST_NAMES]) + more


def device_for(tensor: torch.Tensor, device: torch.device | None) -> torch.device:
    return device or (torch.device("cpu") if tensor.is_meta else tensor.device)


def _sources(checkpoint: Checkpoint, decoded: list[str]) -> dict[str, Read]:
    def tensor(key: str) -> torch.Tensor:
        return to_torch(checkpoint.tensors[key])

    def weight(name: str) -> torch.Tensor:
        layer = checkpoint[name]
        return pulled_back(torch.from_numpy(layer.encoded.decode()), layer._recipe)

    sources: dict[str, Read] = {key: functools.partial(tensor, key) for key in checkpoint.tensors}
    for name in decoded:
        sources[weight_key(name)] = functools.partial(weight, name)
        if (bias := checkpoint[name].bias) is not None:
            sources[f"{name}.bias"] = functools.partial(torch.tensor, bias)
    return sources


def _named(
    sources: dict[str, Read], names: Names, wanted: Collection[str], unused: list[str]
) -> Iterator[tuple[str, torch.Tensor]]:
    to_convert = {}
    for key, read in sources.items():
        name, pattern = names.target(key)
        if (expert := names.expert(key)) in wanted:  # one that is in float beside quantized ones
            yield str(expert), read()
        elif name not in wanted:
            unused.append(key)
        elif pattern:
            to_convert[key] = read
        else:
            yield name, read()
    yield from names.converted(to_convert)


def _fitted(name: str, tensor: torch.Tensor, own: Any, device: torch.device | None) -> Any:
    if not isinstance(own, torch.Tensor):  # a module's extra state
        return tensor
    if tensor.shape != own.shape:
        raise ValueError(
            f"{name} has shape {list(tensor.shape)}, not the model's {list(own.shape)}"
        )
    is_codes = not tensor.is_floating_point() or tensor.element_size() == 1 < own.element_size()
    if own.is_floating_point() and is_codes:
        raise ValueError(
            f"{name} holds codes of {tensor.dtype}, but is no layer that clquant reads"
        )
    fitted = tensor.to(device_for(own, device), own.dtype)
    return nn.Parameter(fitted, own.requires_grad) if isinstance(own, nn.Parameter) else fitted


def floats_for(
    wanted: dict[str, Any],
    checkpoint: Checkpoint,
    decoded: list[str],
    names: Names,
    device: torch.device | None,
) -> tuple[dict[str, Any], list[str]]:
    """A value for each of the `wanted` tensors, and the checkpoint's that are left over."""
    state: dict[str, Any] = {}
    tied: dict[int, torch.Tensor] = {}
    unused: list[str] = []
    for name, tensor in _named(_sources(checkpoint, decoded), names, wanted, unused):
        value = _fitted(name, tensor, wanted[name], device)
        # Some tools save a tied head too. It stays tied unless its values are its own.
        first = tied.setdefault(id(wanted[name]), value)
        state[name] = first if first is value or torch.equal(first, value) else value
    state |= {
        name: tied[id(own)] for name, own in wanted.items() if name not in state and id(own) in tied
    }
    if missing := [name for name in wanted if name not in state]:
        hint = f". It has {listing(unused)}, which the model lacks" if unused else ""
        raise ValueError(f"it lacks {listing(missing)}{hint}")
    return state, unused
