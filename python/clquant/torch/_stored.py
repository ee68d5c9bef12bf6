"""A layer as torch tensors: those of its file, and a `recipe` that holds the file's text."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

import clquant as clq
from clquant._layers.linear import _files, _state
from clquant._layers.linear._base import LinearBase

Layer: TypeAlias = LinearBase
Tensors: TypeAlias = Mapping[str, torch.Tensor]
RECIPE = _state.RECIPE


class Form(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]


def description_of(layer: Layer) -> dict[str, Any]:
    return _state.description_of(layer._recipe)


def check_input(x: torch.Tensor, size: int, name: str) -> None:
    """Only an error reads `name`, since torch.compile would make a graph for each name it read."""
    if x.is_floating_point() and x.ndim > 0 and x.shape[-1] == size:
        return
    what = f"{name}: the input" if name else "the input"
    if not x.is_floating_point():
        raise TypeError(f"{what} must be a float tensor, not {x.dtype}")
    raise ValueError(f"{what} must have rows of {size}, but has shape {list(x.shape)}")


def text_tensor(text: str) -> torch.Tensor:
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8).clone()


def forms_of(layer: Layer) -> dict[str, Form]:
    """The types and shapes of `tensors_of(layer)`, without a copy from the device."""
    forms = {
        name: Form(getattr(torch, each.dtype), each.shape)
        for name, each in _files._forms(layer._recipe).items()
    }
    return forms | {RECIPE: Form(torch.uint8, (len(json.dumps(description_of(layer))),))}


def tensors_of(layer: Layer) -> dict[str, torch.Tensor]:
    arrays = layer._stored().tensors
    tensors = {name: torch.from_numpy(np.array(each)) for name, each in arrays.items()}
    return tensors | {RECIPE: text_tensor(json.dumps(description_of(layer)))}


def _array(tensor: object, name: str, label: str) -> NDArray[Any]:
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"{label} has a {type(tensor).__name__} for {name}, not a tensor")
    if tensor.is_meta:
        raise ValueError(f"{label} has no values for {name}, which is on the meta device")
    if tensor.is_floating_point() and tensor.dtype != torch.float32:
        raise ValueError(
            f"{label} has {name} as {tensor.dtype}, not torch.float32. Cast the model, which "
            "leaves them alone, and not its state"
        )
    return tensor.numpy(force=True)


def description_in(tensors: Tensors, label: str) -> dict[str, Any]:
    return _state.description_in(_array(tensors[RECIPE], RECIPE, label).tobytes(), label)


def layer_from(
    description: Mapping[str, Any], tensors: Tensors, label: str, like: Layer | None
) -> Layer:
    """It runs where and as `like` does, or else in the current context."""
    if absent := [name for name in description["tensors"] if name not in tensors]:
        raise ValueError(f"{label} lacks {', '.join(map(str, absent))}")
    arrays = {name: _array(tensors[name], name, label) for name in description["tensors"]}
    restored = _state.restored(description, arrays, label)
    if isinstance(like, clq.Linear):
        return clq.Linear._of(*restored, like._placed().arguments["variant"], like.context)
    return (clq.Linear if like is None else type(like))._of(*restored, None, None)
