"""Which modules of a model can be opened, and the model with them opened."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from torch import nn

from clquant.torch._attention import QuantizedAttention
from clquant.torch._convolution import QuantizedConv
from clquant.torch._embedding import QuantizedEmbedding
from clquant.torch._experts import QuantizedExperts
from clquant.torch._opened import Opened

_CLASSES = (QuantizedConv, QuantizedExperts, QuantizedAttention, QuantizedEmbedding)
KINDS = ("linear", *(each._kind for each in _CLASSES))
Openings = Mapping[nn.Module, Opened]


def checked_kinds(kinds: Any) -> frozenset[str]:
    listed = list(kinds) if isinstance(kinds, Iterable) and not isinstance(kinds, str) else [kinds]
    if listed == ["all"]:
        return frozenset(KINDS)
    if not listed or any(each not in KINDS for each in listed):
        raise ValueError(
            f'quantize_model: kinds must be "all", or list some of {", ".join(map(repr, KINDS))}, '
            f"not {kinds!r:.80}"
        )
    return frozenset(listed)


def opener_of(module: nn.Module) -> type[Opened] | None:
    if isinstance(module, Opened):
        return None
    return next((each for each in _CLASSES if each._takes(module)), None)


def holders(model: nn.Module) -> dict[nn.Module, Opened]:
    """The opened module that each layer belongs to."""
    opened = [each for each in model.modules() if isinstance(each, Opened)]
    return {layer: each for each in opened for layer in each._layers()}


def named_once(model: nn.Module) -> dict[str, nn.Module]:
    """As `named_modules`, but a table that is also a head has the head's name."""
    modules = dict(model.named_modules(remove_duplicate=False))
    tables = {
        f"{name}.table".lstrip(".")
        for name, each in modules.items()
        if isinstance(each, QuantizedEmbedding)
    }
    names: dict[nn.Module, str] = {}
    for name in sorted(modules, key=tables.__contains__):
        names.setdefault(modules[name], name)
    return {name: each for name, each in modules.items() if names[each] == name}


def _places(model: nn.Module, openings: Openings) -> list[tuple[nn.Module, str, nn.Module]]:
    return [
        (parent, name, child)
        for parent in [*model.modules(), *openings.values()]
        for name, child in parent._modules.items()
        if child is not None and child in openings
    ]


def put_in(model: nn.Module, openings: Openings) -> nn.Module:
    """It gives the model, which is another module if the model is itself opened."""
    for parent, name, child in _places(model, openings):
        parent._modules[name] = openings[child]
    return openings.get(model, model)


@contextlib.contextmanager
def opened(model: nn.Module, openings: Openings) -> Iterator[nn.Module]:
    """As `put_in`, and afterwards the model is as it was."""
    places = _places(model, openings)
    try:
        yield put_in(model, openings)
    finally:
        for parent, name, child in places:
            parent._modules[name] = child


def openings_for(model: nn.Module, layers: Iterable[str]) -> Openings:
    """What gives a float model, even on the meta device, linear modules with these names."""
    modules = dict(model.named_modules(remove_duplicate=False))
    wanted: dict[str, list[str]] = {}
    for name in layers:
        holder = name.rpartition(".")[0]
        if holder not in modules:  # it is in a list, of groups or of experts
            holder = holder.rpartition(".")[0]
        parent = modules.get(holder)
        is_lacking = name not in modules or isinstance(parent, nn.MultiheadAttention)
        if parent is not None and is_lacking:
            wanted.setdefault(holder, []).append(name.removeprefix(holder).lstrip("."))
    return {
        modules[name]: opener._of(modules[name], name, children)
        for name, children in wanted.items()
        if (opener := opener_of(modules[name]))
    }


def opened_like(model: nn.Module, quantized: nn.Module) -> AbstractContextManager[nn.Module]:
    """The float model, with a linear module wherever the quantized one has a layer."""
    held = holders(quantized)
    named = quantized.named_modules(remove_duplicate=False)
    return opened(model, openings_for(model, [name for name, each in named if each in held]))
