"""Which modules of a model to replace, and each one's options."""

from __future__ import annotations

import fnmatch
import warnings
from collections.abc import Mapping
from typing import Any

from torch import nn

from clquant.torch._module import linear_kinds


def _obstacle(module: nn.Module, parent: nn.Module | None) -> str | None:
    if isinstance(parent, nn.MultiheadAttention):
        return "its parent computes with its weight and never calls it"
    if all(type(module).forward is not kind.forward for kind in linear_kinds()):
        return "it has a forward of its own"
    if module._forward_hooks or module._forward_pre_hooks:
        return "it has hooks"
    if isinstance(module.weight, nn.UninitializedParameter) or module.weight.is_meta:
        return "its weight is not loaded"
    return None


def _is_named(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")


def chosen_modules(model: nn.Module, skip: list[str]) -> dict[str, nn.Module]:
    """The modules to replace, under every name that they have."""
    modules = dict(model.named_modules(remove_duplicate=False))
    for pattern in skip:
        if not any(_is_named(name, pattern) for name in modules):
            raise ValueError(
                f"quantize_model: skip has {pattern!r}, which is not in named_modules()"
            )
    linear = {name: each for name, each in modules.items() if isinstance(each, linear_kinds())}
    kept = {linear[name] for name in linear if any(_is_named(name, pattern) for pattern in skip)}
    obstacles = []
    for name, module in linear.items():
        obstacle = _obstacle(module, modules[name.rpartition(".")[0]] if name else None)
        if obstacle and module not in kept:
            kept.add(module)
            obstacles.append(f"{name or 'the model'} ({obstacle})")
    if obstacles:
        warnings.warn(f"quantize_model left these in float: {'; '.join(obstacles)}", stacklevel=3)
    return {name: module for name, module in linear.items() if module not in kept}


def options_of(
    chosen: Mapping[str, nn.Module], common: Mapping[str, Any], per_layer: Any
) -> dict[str, dict[str, Any]]:
    """Each module's options, under its first name."""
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
    return options
