"""Which module of a float model each of a checkpoint's layers replaces."""

from __future__ import annotations

import re
from typing import NamedTuple

from torch import nn

from clquant.checkpoints import Checkpoint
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


def places_of(checkpoint: Checkpoint, model: nn.Module, names: Names) -> Places:
    modules = dict(model.named_modules(remove_duplicate=False))
    layers, decoded = {}, []
    by_weight: dict[int, str] = {}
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
            by_weight[id(modules[name]._parameters.get("weight", layer))] = layer
        if place is None:
            decoded.append(layer)
        else:
            layers[place] = layer
    given = {names.target(key).name for key in (*checkpoint.tensors, *map(weight_key, decoded))}
    for name, module in modules.items():
        tied = by_weight.get(id(module._parameters.get("weight")))
        is_left_out = tied is not None and tied not in decoded and weight_key(name) not in given
        if is_left_out and (place := _place_in(module, name, checkpoint)):
            layers.setdefault(place, str(tied))
    stacks = {name.rsplit(".", 2)[0] for name in layers}
    floats = (names.expert(key) or names.target(key).name for key in checkpoint.tensors)
    experts = [
        each.removesuffix(".weight") for each in floats if re.search(r"\.\d+\.weight$", each)
    ]
    return Places(layers, decoded, [each for each in experts if each.rsplit(".", 2)[0] in stacks])
