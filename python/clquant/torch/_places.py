"""Which module of a float model each of a checkpoint's layers replaces."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from torch import nn

from clquant.checkpoints import Checkpoint
from clquant.checkpoints._own import METHOD
from clquant.torch import _opening
from clquant.torch._floats import linear_kinds
from clquant.torch._names import Names


class Places(NamedTuple):
    layers: dict[str, str]
    """From names in the opened model to the checkpoint's. Tied modules have one layer."""
    decoded: list[str]
    """The checkpoint's layers whose modules have no quantized form."""
    float_experts: list[str]
    """Those that are opened along with the quantized ones."""


def weight_key(module: str) -> str:
    return f"{module}.weight".lstrip(".")


def _can_open(module: nn.Module | None, kind: str) -> bool:
    opener = None if module is None else _opening.opener_of(module)
    return opener is not None and opener._kind == kind and not opener._obstacle(module)


def _place_in(module: nn.Module, name: str, checkpoint: Checkpoint) -> str | None:
    if _can_open(module, "embedding"):
        return f"{name}.table".lstrip(".")
    # Other libraries replace a subclass of nn.Linear. These two hold only its weight.
    is_plain = any(type(module).forward is each.forward for each in linear_kinds())
    is_replaced = is_plain or checkpoint.format not in ("compressed-tensors", "gguf")
    return name if isinstance(module, linear_kinds()) and is_replaced else None


def _tied_layers(
    modules: Mapping[str, nn.Module], stored: Mapping[str, str | None]
) -> Iterator[tuple[str, str]]:
    """Each module that the files leave out, and the layer that it shares.

    `stored` has the others' layers, or None for floats. A weight may be there in several forms, as
    an embedding's and a head's. A module takes that of its own kind, and else floats.
    """
    holders: dict[int, list[str]] = {}
    for name, module in modules.items():
        if (weight := module._parameters.get("weight")) is not None:
            holders.setdefault(id(weight), []).append(name)
    for names in holders.values():
        is_table = {name: isinstance(modules[name], nn.Embedding) for name in names}
        sources = sorted((e for e in names if e in stored), key=lambda e: stored[e] is not None)
        for name in (each for each in names if sources and each not in stored):
            alike = [each for each in sources if is_table[each] == is_table[name]]
            if (layer := stored[(alike or sources)[0]]) is not None:
                yield name, layer


def places_of(checkpoint: Checkpoint, model: nn.Module, names: Names) -> Places:
    modules = dict(model.named_modules(remove_duplicate=False))
    layers, decoded = {}, []
    stored: dict[str, str | None] = {}
    for layer in checkpoint:
        target, expert = names.target(weight_key(layer)), names.expert(weight_key(layer))
        name = target.name.rpartition(".")[0]
        place: str | None = name
        if expert and _can_open(modules.get(expert.rsplit(".", 3)[0]), "experts"):
            place = expert.removesuffix(".weight")
        elif expert or target.pattern:
            place = None
        elif name in modules:
            place = _place_in(modules[name], name, checkpoint)
            stored[name] = None if place is None else layer
        if place is None:
            decoded.append(layer)
        else:
            layers[place] = layer
    given = {names.target(key).name for key in checkpoint.tensors}
    stored |= {name: None for name in modules if weight_key(name) in given}
    if checkpoint.format != METHOD:  # which lists every name of a layer
        for name, tied in _tied_layers(modules, stored):
            if place := _place_in(modules[name], name, checkpoint):
                layers.setdefault(place, tied)
    stacks = {name.rsplit(".", 2)[0] for name in layers}
    floats = (names.expert(key) or names.target(key).name for key in checkpoint.tensors)
    experts = [
        each.removesuffix(".weight") for each in floats if re.search(r"\.\d+\.weight$", each)
    ]
    return Places(layers, decoded, [each for each in experts if each.rsplit(".", 2)[0] in stacks])
