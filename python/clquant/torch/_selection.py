"""Which modules of a model to replace, and each one's options."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import nn

from clquant.torch import _obstacles, _opening, _read_layers
from clquant.torch._floats import linear_kinds
from clquant.torch._left_in_float import what_stays, with_reasons
from clquant.torch._opened import Opened
from clquant.torch._trainable import LAYERS


class Selection(NamedTuple):
    chosen: dict[str, nn.Module]
    """The linear modules to replace, under every name that they have in the opened model."""
    openings: _opening.Openings
    holders: dict[str, Opened]
    """The opened module that each of `chosen` belongs to, if any."""
    warning: str | None


def _is_named(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")


def _skipped(modules: Mapping[str, nn.Module], skip: list[str]) -> set[nn.Module]:
    return {modules[name] for name in modules if any(_is_named(name, each) for each in skip)}


def _open(
    modules: Mapping[str, nn.Module], kinds: frozenset[str], skip: list[str]
) -> tuple[dict[nn.Module, Opened], dict[str, str]]:
    """Each module that is opened, and why others are not."""
    done, for_peft = _skipped(modules, skip), _obstacles.saved_by_peft(modules[""])
    openings, obstacles = {}, {}
    for name, module in modules.items():
        opener = _opening.opener_of(module)
        if opener and opener._kind in kinds and module not in done:
            done.add(module)
            if obstacle := for_peft.get(module) or _obstacles.to_opening(module, name, opener):
                obstacles[name] = obstacle
            else:
                openings[module] = opener._of(module, name)
    return openings, obstacles


def select(model: nn.Module, skip: list[str], kinds: frozenset[str], as_linear: Any) -> Selection:
    classes = _obstacles.checked_classes(as_linear)
    originals = dict(model.named_modules(remove_duplicate=False))
    openings, obstacles = _open(originals, kinds, skip)
    with _opening.opened(model, openings) as whole:
        modules = dict(whole.named_modules(remove_duplicate=False))
        for pattern in skip:
            if not any(_is_named(name, pattern) for name in modules | originals):
                raise ValueError(
                    f"quantize_model: skip has {pattern!r}, which is not in named_modules()"
                )
        holders, skipped = _opening.holders(whole), _skipped(modules, skip)
        linear = {
            name: each
            for name, each in modules.items()
            if isinstance(each, linear_kinds())
            and not isinstance(each, LAYERS)
            and (holders[each]._kind if each in holders else "linear") in kinds
        }
        kept, for_peft = set(skipped), _obstacles.saved_by_peft(whole)
        for name, module in linear.items():
            if module in kept:
                continue
            parent = modules[name.rpartition(".")[0]]
            if isinstance(parent, nn.MultiheadAttention) and module not in holders:
                obstacles[name] = "its parent computes with its weight and never calls it"
            elif obstacle := for_peft.get(module) or _obstacles.to_replacing(module, name, classes):
                obstacles[name] = obstacle
            if name in obstacles:
                kept.add(module)
        chosen = {name: module for name, module in linear.items() if module not in kept}
        warning = what_stays(modules, set(chosen.values()), skipped, obstacles, kinds)
    held = {name: holders[each] for name, each in chosen.items() if each in holders}
    used = set(held.values())
    openings = {old: new for old, new in openings.items() if new in used}
    return Selection(chosen, openings, held, warning)


def options_of(
    selection: Selection, common: Mapping[str, Any], per_layer: Any
) -> tuple[dict[str, dict[str, Any]], str | None]:
    """Each module's options, under its first name, and a warning of any that it cannot have."""
    chosen = selection.chosen
    if not isinstance(per_layer, Mapping) or not all(
        isinstance(pattern, str) and isinstance(own, Mapping) for pattern, own in per_layer.items()
    ):
        raise TypeError(
            "quantize_model: per_layer must map patterns to options, as in "
            f'{{"*.mlp": {{"weights": "int4"}}}}, not {per_layer!r:.80}'
        )
    first_names = {module: name for name, module in reversed(list(chosen.items()))}
    options = {name: dict(common) for name, module in chosen.items() if first_names[module] == name}
    for pattern, own in per_layer.items():
        matches = [module for name, module in chosen.items() if _is_named(name, pattern)]
        if not matches:
            raise ValueError(
                f"quantize_model: per_layer has {pattern!r}, which matches no layer that is to be "
                f"quantized. Their names are like {list(chosen)[:3]}"
            )
        for module in matches:
            options[first_names[module]].update(own)
    losers = _read_layers.restrict(options, selection.holders)
    names = with_reasons(dict.fromkeys(losers, "narrow groups"))
    warning = (
        f"quantize_model quantizes only the weights of {names}. They are rounded to nearest, and "
        'the inputs stay in float. To silence this, give those layers inputs="float" in per_layer, '
        "and None for any method, smoothing, rotation, input_scale or accumulator"
    )
    return options, warning if losers else None
