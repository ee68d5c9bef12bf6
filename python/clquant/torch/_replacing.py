"""Puts quantized modules in the places of float ones, in a model or in a copy of it."""

from __future__ import annotations

import copy
import gc
import types
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from clquant.torch import _opening
from clquant.torch._module import QuantizedLinear
from clquant.torch._opened import Opened
from clquant.torch._opening import Openings
from clquant.torch._read_layers import with_tables_shared

Replacements = Mapping[nn.Module, nn.Module]
_NONE: Openings = types.MappingProxyType({})


class _Detaching(TorchFunctionMode):
    """`deepcopy` refuses a computed tensor, such as the weight that `weight_norm` leaves."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def _frozen(replacements: Replacements) -> dict[nn.Module, QuantizedLinear]:
    """The others keep the parameters of the modules that they replace, and so their ties."""
    return {old: new for old, new in replacements.items() if isinstance(new, QuantizedLinear)}


def _biases(replacements: Replacements) -> dict[int, nn.Parameter]:
    """The new bias for each old one, by identity. Modules that shared one share its successor."""
    biases: dict[int, nn.Parameter] = {}
    for old, new in _frozen(replacements).items():
        if (bias := old._parameters.get("bias")) is not None and new.bias is not None:
            new.bias = biases.setdefault(id(bias), new.bias)
    return biases


def untie(model: nn.Module, layers: Collection[nn.Module]) -> None:
    """Takes `layers` and opened modules out of transformers' tables of tied weights.

    `tie_weights`, which much of that library calls, would try to assign to them.
    """
    for part in model.modules():
        if ties := vars(part).get("all_tied_weights_keys"):
            named = part.named_modules(remove_duplicate=False)
            gone = {
                f"{k}.weight" for k, each in named if each in layers or isinstance(each, Opened)
            }
            # The first float weight that was tied to a quantized one becomes the others' source.
            heirs: dict[str, str] = {}
            kept = {
                target: heirs.setdefault(source, target) if source in gone else source
                for target, source in ties.items()
                if target not in gone
            }
            if kept != ties:
                kept = {target: source for target, source in kept.items() if target != source}
                vars(part).update(all_tied_weights_keys=kept, _tied_weights_keys=dict(kept))


def _release_views(model: nn.Module, replacements: Replacements, openings: Openings) -> None:
    """A layer that keeps its floats must not keep all of the stack that they were cut from."""
    own = {id(each) for each in model.parameters()}
    for layer in (each for opened in openings.values() for each in opened._layers()):
        if not isinstance(holder := replacements.get(layer, layer), QuantizedLinear):
            for each in (each for each in holder.parameters() if id(each) not in own):
                each.data = each.data.clone(memory_format=torch.contiguous_format)


def in_place(model: nn.Module, replacements: Replacements, openings: Openings = _NONE) -> nn.Module:
    _release_views(model, replacements, openings)
    model = _opening.put_in(model, openings)
    replacements = with_tables_shared(model.modules(), replacements)
    biases = _biases(replacements)
    for parent in [each for each in model.modules() if each not in replacements]:
        for name, child in list(parent._modules.items()):
            if child is not None and child in replacements:
                setattr(parent, name, replacements[child])
        for name, parameter in list(parent._parameters.items()):
            parent._parameters[name] = biases.get(id(parameter), parameter)
    untie(model, set(_frozen(replacements).values()))
    return model


def in_a_copy(
    model: nn.Module, replacements: Replacements, openings: Openings = _NONE
) -> nn.Module:
    _release_views(model, replacements, openings)
    replacements = with_tables_shared([*model.modules(), *openings.values()], replacements)
    # As deepcopy's memo, they take the modules' places without the float weights being copied.
    frozen = _frozen(replacements)
    memo: dict[int, Any] = {id(old): new for old, new in frozen.items()} | _biases(replacements)
    for old, new in openings.items():
        memo[id(old)] = memo[id(new)] = object.__new__(type(new))
    with _Detaching():
        for old in replacements.keys() - frozen.keys():
            memo[id(old)] = copy.deepcopy(replacements[old], memo)
        for new in openings.values():
            vars(memo[id(new)]).update(copy.deepcopy(vars(new), memo))
        result = copy.deepcopy(model, memo)
    untie(result, set(frozen.values()))
    return result


def _referents(value: object) -> Iterator[object]:
    if isinstance(value, types.FunctionType):
        yield from (value.__closure__, value.__defaults__, value.__kwdefaults__)
        yield from map(value.__globals__.get, value.__code__.co_names)
    elif not isinstance(value, type | types.ModuleType | types.FrameType | torch.Tensor):
        yield from gc.get_referents(value)


def warn_of_float_references(model: nn.Module, floats: Collection[nn.Module]) -> None:
    """Replacing a module changes only its parent's table, and a copy shares the functions of its
    original. A closure or a plain list can thus still reach the float module."""
    wanted = {id(each) for each in floats}
    seen: dict[int, object] = {id(each): each for each in model.modules()}

    def reaches(start: object) -> bool:
        waiting, visited = [start], {}
        while waiting:
            value = waiting.pop()
            if id(value) in wanted:
                return True
            if gc.is_tracked(value) and id(value) not in seen and id(value) not in visited:
                visited[id(value)] = value
                waiting.extend(_referents(value))
        seen.update(visited)
        return False

    if found := [
        f"{name}.{attribute}".lstrip(".")
        for name, module in model.named_modules()
        if id(module) not in wanted
        for attribute, value in vars(module).items()
        if attribute != "_modules" and reaches(value)
    ]:
        warnings.warn(
            f"quantize_model: {', '.join(found[:5])}{' and more' if found[5:] else ''} of the "
            "model can still reach the float layers, through a closure or another plain reference, "
            "and what is called that way runs in float. Set such attributes after quantize_model",
            stacklevel=3,
        )
