"""Cuts a model into blocks, by its tree of modules alone."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

from torch import nn

_LISTS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


@dataclass(frozen=True, eq=False)
class Block:
    module: nn.Module
    stack: Hashable
    layers: dict[str, nn.Module]

    @property
    def is_layer(self) -> bool:
        return self.module in self.layers.values()


def _size(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters() if not nn.parameter.is_lazy(each))


def _is_stack(module: nn.Module) -> bool:
    kinds = collections.Counter(type(each) for each in module.children() if _size(each))
    return isinstance(module, _LISTS) and max(kinds.values(), default=0) > 1


def _parts(parent: nn.Module, layers: set[nn.Module]) -> Iterator[tuple[nn.Module, Hashable]]:
    """A member of a stack is a block, even if it has stacks of experts, unless it is most of it."""
    in_stack, whole = _is_stack(parent), _size(parent)
    for child in parent.children():
        has_layers = not layers.isdisjoint(child.modules())
        is_only_a_list = type(child).forward is nn.Module.forward
        may_be_cut = not in_stack or 2 * _size(child) > whole
        if is_only_a_list or (has_layers and may_be_cut and any(map(_is_stack, child.modules()))):
            yield from _parts(child, layers)
        elif has_layers or (in_stack and _size(child)):
            yield child, (parent, "" if isinstance(parent, _LISTS) else type(child).__name__)


def blocks_of(model: nn.Module, layers: Mapping[str, nn.Module]) -> list[Block]:
    """Each layer is in one of them. Some have none, and are there to be replayed."""
    names = {module: name for name, module in layers.items()}
    parts = {model: None} if model in names else dict(_parts(model, set(names)))
    return [
        Block(part, stack, {names.pop(each): each for each in part.modules() if each in names})
        for part, stack in parts.items()
    ]
