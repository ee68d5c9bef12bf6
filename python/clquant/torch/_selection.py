"""Which modules of a model to replace, and each one's options."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from clquant.torch._floats import evaluating, linear_kinds, weight_of
from clquant.torch._module import QuantizedLinear
from clquant.torch._trainable import TrainableLinear

# A stem or a table of positions is usual, and not worth a warning.
_TOLERATED_FLOAT_SHARE = 0.1
_MOST_NAMES = 4
_OURS = (QuantizedLinear, TrainableLinear)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_state_dict_hooks", "_state_dict_pre_hooks")


class Selection(NamedTuple):
    chosen: dict[str, nn.Module]
    """The modules to replace, under every name that they have."""
    warning: str | None


def _is_named(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")


def _check_not_codes(module: nn.Module, name: str) -> None:
    """Other libraries load codes into a plain `nn.Linear`, and decode them elsewhere."""
    held = {**vars(module), **module._parameters, **module._buffers}
    scales = [key for key, each in held.items() if "scale" in key and torch.is_tensor(each)]
    with evaluating(module):
        weight = getattr(module, "weight", None)
    if weight is None:
        what = "it has no weight"
    elif not weight.is_floating_point() or (weight.element_size() == 1 and scales):
        what = f"its weight holds {weight.dtype} codes"
    else:
        return
    raise ValueError(
        f"quantize_model: {name or 'the model'} is quantized already: {what}"
        f"{f', with {scales[0]} beside it' if scales else ''}. Load the model dequantized, skip "
        "the layer, or give its codes and scales to clq.Linear.from_quantized"
    )


def _obstacle(module: nn.Module, name: str, parent: nn.Module | None) -> str | None:
    if isinstance(parent, nn.MultiheadAttention):
        return "its parent computes with its weight and never calls it"
    kind = type(module)
    if kind.__call__ is not nn.Module.__call__ or all(
        kind.forward is not each.forward for each in linear_kinds()
    ):
        return "it has a forward of its own"
    if any(getattr(module, table) for table in _HOOKS):
        return "it has hooks"
    if any(nn.parameter.is_lazy(each) or each.is_meta for each in module.parameters()):
        return "its weight is not loaded"
    _check_not_codes(module, name)
    if module.forward != kind.forward.__get__(module):
        return "it has a forward of its own"
    held = {**module._parameters, **module._buffers, **module._modules}
    usual = ("weight", "bias", "parametrizations")
    if more := [key for key, each in held.items() if each is not None and key not in usual]:
        return f"it also holds {', '.join(more)}"
    return None


def _saved_by_peft(model: nn.Module) -> dict[nn.Module, str]:
    """PEFT's files hold only floats. It adds the head to them if that is adapted or resized."""
    reasons: dict[nn.Module, str] = {}
    for parent in model.modules():
        if "peft_config" in vars(parent) and hasattr(parent, "get_output_embeddings"):
            head: Any = parent.get_output_embeddings()  # type: ignore[operator]
            if head is not None:
                reasons |= dict.fromkeys(head.modules(), "PEFT may save it with the adapter")
        for name in getattr(parent, "adapter_layer_names", ()):
            if name in parent._modules:
                parts = parent.get_submodule(name).modules()
                reasons |= dict.fromkeys(parts, "it is part of an adapter")
    return reasons


def _listing(reasons: Mapping[str, str]) -> str:
    """Many names that differ only in their numbers become a pattern, as `skip` takes."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, reason in reasons.items():
        groups.setdefault((re.sub(r"\d+", "*", name), reason), []).append(name)
    return "; ".join(
        f"{name or 'the model'} ({reason})"
        for (pattern, reason), names in groups.items()
        for name in (names if len(names) <= _MOST_NAMES else [pattern])
    )


def _what_stays(
    modules: Mapping[str, nn.Module],
    chosen: Collection[nn.Module],
    skipped: Collection[nn.Module],
    obstacles: Mapping[str, str],
) -> str | None:
    """Weights are parameters of two or more axes, apart from embeddings and what was skipped."""
    parts = {part for module in chosen for part in module.modules()}
    floats: dict[int, int] = {}
    others = {}
    for name, module in modules.items():
        exempt = module in parts or module in skipped or isinstance(module, _OURS)
        if exempt or isinstance(module, nn.Embedding | nn.EmbeddingBag):
            continue
        for each in module.parameters(recurse=False):
            if not nn.parameter.is_lazy(each) and each.ndim > 1:
                floats[id(each)] = each.numel()
                others[name] = f"{type(module).__name__} is not a linear layer"
    earlier = {each for each in modules.values() if isinstance(each, _OURS)}
    quantized = sum(weight_of(each).numel() for each in chosen)
    quantized += sum(each.in_features * each.out_features for each in earlier)
    share = quantized / max(quantized + sum(floats.values()), 1)
    is_much = share < 1 - _TOLERATED_FLOAT_SHARE
    if reasons := {**others, **obstacles} if is_much else obstacles:
        return (
            f"quantize_model left these in float: {_listing(reasons)}. {share:.0%} of the weights "
            "are quantized, apart from embeddings and what skip names"
        )
    if chosen:
        return None
    cause = "its layers are quantized already" if earlier else "it has no linear layer"
    exception = ", apart from what skip names" if skipped else ""
    return f"quantize_model changed nothing in the model: {cause}{exception}"


def select(model: nn.Module, skip: list[str]) -> Selection:
    modules = dict(model.named_modules(remove_duplicate=False))
    for pattern in skip:
        if not any(_is_named(name, pattern) for name in modules):
            raise ValueError(
                f"quantize_model: skip has {pattern!r}, which is not in named_modules()"
            )
    skipped = {modules[name] for name in modules if any(_is_named(name, each) for each in skip)}
    linear = {name: each for name, each in modules.items() if isinstance(each, linear_kinds())}
    linear = {name: each for name, each in linear.items() if not isinstance(each, _OURS)}
    kept, for_peft, obstacles = set(skipped), _saved_by_peft(model), {}
    for name, module in linear.items():
        if module not in kept:
            parent = modules[name.rpartition(".")[0]] if name else None
            if obstacle := for_peft.get(module) or _obstacle(module, name, parent):
                kept.add(module)
                obstacles[name] = obstacle
    chosen = {name: module for name, module in linear.items() if module not in kept}
    return Selection(chosen, _what_stays(modules, set(chosen.values()), skipped, obstacles))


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
