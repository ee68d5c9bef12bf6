"""Which modules of a model to replace, and each one's options."""

from __future__ import annotations

import contextlib
import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from clquant.torch import _opening, _read_layers
from clquant.torch._floats import evaluating, linear_kinds, matrix_of, weight_of
from clquant.torch._module import QuantizedLinear
from clquant.torch._opened import Opened
from clquant.torch._trainable import TrainableLinear

# A stem or a table of positions is usual, and not worth a warning.
_TOLERATED_FLOAT_SHARE = 0.1
_MOST_NAMES = 4
_OURS = (QuantizedLinear, TrainableLinear)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_state_dict_hooks", "_state_dict_pre_hooks")
_PROBES = (1.0, -2.0, 64.0, -256.0)  # whose products are exact in any float type


class Selection(NamedTuple):
    chosen: dict[str, nn.Module]
    """The linear modules to replace, under every name that they have in the opened model."""
    openings: _opening.Openings
    holders: dict[str, Opened]
    """The opened module that each of `chosen` belongs to, if any."""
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
        f"{f', with {scales[0]} beside it' if scales else ''}. Open its checkpoint with "
        "clquant.torch.load, load the model dequantized, skip the layer, or give its codes and "
        "scales to clq.Linear.from_quantized"
    )


def _checked_classes(as_linear: Any) -> tuple[type, ...]:
    listed = as_linear if isinstance(as_linear, Iterable) else [as_linear]
    classes = tuple(listed)
    if not all(isinstance(each, type) and issubclass(each, linear_kinds()) for each in classes):
        raise TypeError(
            f"quantize_model: as_linear must list subclasses of nn.Linear, not {as_linear!r:.80}"
        )
    return classes


def _check_is_linear(module: nn.Module, name: str) -> None:
    """Each row picks one column of the weight, so only the last steps round. TF32 may be one."""
    matrix = matrix_of(module)
    if not matrix.numel():
        return
    x = matrix.new_zeros((1, len(_PROBES), matrix.shape[1]))
    columns = torch.linspace(0, matrix.shape[1] - 1, len(_PROBES)).long()
    factors = x.new_tensor(_PROBES)
    x[0, range(len(_PROBES)), columns] = factors
    with evaluating(module):
        found, bias = module(x), module.bias
        products = (matrix[:, columns] * factors).T[None]
        terms: Any = 0 if bias is None else bias
        slack = 2 * max(torch.finfo(matrix.dtype).eps, 2**-10) * (products.abs() + abs(terms))
        is_alike = torch.is_tensor(found) and found.shape == products.shape
        if not is_alike or ((found - (products + terms)).abs() > slack).any():
            raise ValueError(
                f"quantize_model: {name or 'the model'}, a {type(module).__name__}, does not "
                "compute x @ weight.T + bias. Take its class out of as_linear, or skip it"
            )


def has_hooks(module: nn.Module) -> bool:
    return any(getattr(module, table) for table in _HOOKS)


def has_assigned_forward(module: nn.Module) -> bool:
    return bool(module.forward != type(module).forward.__get__(module))


def _common_obstacle(module: nn.Module, name: str, has_weight: bool) -> str | None:
    if type(module).__call__ is not nn.Module.__call__:
        return "it has a forward of its own"
    if has_hooks(module):
        return "it has hooks"
    if any(nn.parameter.is_lazy(each) or each.is_meta for each in module.parameters()):
        return "its weight is not loaded"
    if has_weight:
        _check_not_codes(module, name)
    if has_assigned_forward(module):
        return "it has a forward of its own"
    return None


def _obstacle(module: nn.Module, name: str, as_linear: tuple[type, ...]) -> str | None:
    kind = type(module)
    has_own_forward = all(kind.forward is not each.forward for each in linear_kinds())
    if has_own_forward and not isinstance(module, as_linear):
        return f"it has a forward of its own; if that is linear, pass as_linear=[{kind.__name__}]"
    if obstacle := _common_obstacle(module, name, True):
        return obstacle
    held = {**module._parameters, **module._buffers, **module._modules}
    usual = ("weight", "bias", "parametrizations")
    if more := [key for key, each in held.items() if each is not None and key not in usual]:
        return f"it also holds {', '.join(more)}"
    if has_own_forward:
        _check_is_linear(module, name)
    return None


def _obstacle_to_opening(module: nn.Module, name: str, opener: type[Opened]) -> str | None:
    """It keeps its class and all that it holds, so less stands in its way."""
    if obstacle := _common_obstacle(module, name, "weight" in opener._tensors):
        return obstacle
    if more := [
        key for key in getattr(module, "parametrizations", ()) if key not in opener._tensors
    ]:
        return f"its {more[0]} is parametrized"
    if any(each.element_size() == 1 for each in module.parameters(recurse=False)):
        return "it may hold another library's codes"
    return opener._obstacle(module)


def _saved_by_peft(model: nn.Module) -> dict[nn.Module, str]:
    """PEFT's files hold only floats. It adds the embedding and the head if they are resized."""
    reasons: dict[nn.Module, str] = {}
    for parent in model.modules():
        if "peft_config" in vars(parent) and hasattr(parent, "get_output_embeddings"):
            own: Any = parent
            ends = [own.get_output_embeddings()]
            with contextlib.suppress(NotImplementedError):
                ends.append(own.get_input_embeddings())
            for end in (each for each in ends if each is not None):
                reasons |= dict.fromkeys(end.modules(), "PEFT may save it with the adapter")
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
    kinds: frozenset[str],
) -> str | None:
    """Weights are parameters of two or more axes. If every kind is wanted, every layer is named,
    though not a loose parameter of a module that has children, such as a class token."""
    parts = {part for module in chosen for part in module.modules()}
    is_all = len(kinds) == len(_opening.KINDS)
    unasked: tuple[type, ...] = _OURS if "linear" in kinds else (*_OURS, *linear_kinds())
    unasked += () if "embedding" in kinds else (nn.Embedding, nn.EmbeddingBag)
    floats: dict[int, int] = {}
    others = {}
    for name, module in modules.items():
        if module in parts or module in skipped or isinstance(module, unasked):
            continue
        for each in module.parameters(recurse=False):
            if not nn.parameter.is_lazy(each) and each.ndim > 1:
                floats[id(each)] = each.numel()
                what = "not a kind that can be quantized" if is_all else "not a linear layer"
                others[name] = f"{type(module).__name__} is {what}"
    earlier = {each for each in modules.values() if isinstance(each, _OURS)}
    quantized = sum(weight_of(each).numel() for each in chosen)
    quantized += sum(each.in_features * each.out_features for each in earlier)
    share = quantized / max(quantized + sum(floats.values()), 1)
    if share >= 1 - _TOLERATED_FLOAT_SHARE:
        others = {
            name: reason
            for name, reason in others.items()
            if is_all and (not modules[name]._modules or "weight" in modules[name]._parameters)
        }
    if reasons := {**others, **obstacles}:
        apart = "" if "embedding" in kinds else "embeddings and "
        has_more = any(
            _opening.opener_of(modules[name]) for name in others.keys() - obstacles.keys()
        )
        return (
            f"quantize_model left these in float: {_listing(reasons)}. {min(share, 0.99):.0%} of "
            f"the weights are quantized, apart from {apart}what skip names"
        ) + ('. kinds="all" takes in more' if has_more else "")
    if chosen:
        return None
    wanted = " or ".join(each for each in _opening.KINDS if each in kinds)
    cause = "its layers are quantized already" if earlier else f"it has no {wanted} layer"
    exception = ", apart from what skip names" if skipped else ""
    return f"quantize_model changed nothing in the model: {cause}{exception}"


def _skipped(modules: Mapping[str, nn.Module], skip: list[str]) -> set[nn.Module]:
    return {modules[name] for name in modules if any(_is_named(name, each) for each in skip)}


def _open(
    modules: Mapping[str, nn.Module], kinds: frozenset[str], skip: list[str]
) -> tuple[dict[nn.Module, Opened], dict[str, str]]:
    """Each module that is opened, and why others are not."""
    done, for_peft = _skipped(modules, skip), _saved_by_peft(modules[""])
    openings, obstacles = {}, {}
    for name, module in modules.items():
        opener = _opening.opener_of(module)
        if opener and opener._kind in kinds and module not in done:
            done.add(module)
            if obstacle := for_peft.get(module) or _obstacle_to_opening(module, name, opener):
                obstacles[name] = obstacle
            else:
                openings[module] = opener._of(module, name)
    return openings, obstacles


def select(model: nn.Module, skip: list[str], kinds: frozenset[str], as_linear: Any) -> Selection:
    classes = _checked_classes(as_linear)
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
            and not isinstance(each, _OURS)
            and (holders[each]._kind if each in holders else "linear") in kinds
        }
        kept, for_peft = set(skipped), _saved_by_peft(whole)
        for name, module in linear.items():
            if module in kept:
                continue
            parent = modules[name.rpartition(".")[0]]
            if isinstance(parent, nn.MultiheadAttention) and module not in holders:
                obstacles[name] = "its parent computes with its weight and never calls it"
            elif obstacle := for_peft.get(module) or _obstacle(module, name, classes):
                obstacles[name] = obstacle
            if name in obstacles:
                kept.add(module)
        chosen = {name: module for name, module in linear.items() if module not in kept}
        warning = _what_stays(modules, set(chosen.values()), skipped, obstacles, kinds)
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
    names = _listing(dict.fromkeys(losers, "narrow groups"))
    warning = (
        f"quantize_model quantizes only the weights of {names}. They are rounded to nearest, and "
        'the inputs stay in float. To silence this, give those layers inputs="float" in per_layer, '
        "and None for any method, smoothing, rotation, input_scale or accumulator"
    )
    return options, warning if losers else None
