"""Moves AWQ's division of a layer's inputs into the module that makes them, as checkpoints need.

That module is found by trial, so no model has to be known: its output is scaled by powers of two,
the layers undo that, and the block's output must stay as it was.
"""

from __future__ import annotations

import collections
import contextlib
import copy
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import nn

from clquant.torch._floats import linear_kinds, matrix_of
from clquant.torch._methods._blocks import Blocks, agree, sample_of
from clquant.torch._methods._stacks import Block
from clquant.torch._running import by_rows


def _outputs(module: nn.Module) -> int | None:
    """The width that its weight and bias can scale, as a norm's and a linear layer's may."""
    weight = module._parameters.get("weight")
    if weight is None or not weight.is_floating_point() or module._modules:
        return None
    if isinstance(module, linear_kinds()):
        return len(matrix_of(module))
    return len(weight) if weight.ndim == 1 else None


def divided(module: nn.Module, factors: torch.Tensor) -> nn.Module:
    """A copy whose outputs are smaller by these factors."""
    other = copy.copy(module)
    vars(other).update({k: copy.copy(v) for k, v in vars(module).items() if isinstance(v, dict)})
    for name in ("weight", "bias"):
        if (values := module._parameters.get(name)) is not None:
            by_row = values.ndim == 2 and isinstance(module, nn.Linear)
            by = (factors[:, None] if by_row else factors).to(values.device)
            smaller = (values / by).to(values.dtype)
            other._parameters[name] = nn.Parameter(smaller, values.requires_grad)
    return other


@contextlib.contextmanager
def _scaled(source: nn.Module, layers: Collection[nn.Module], by: torch.Tensor) -> Iterator[None]:
    def undo(_: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
        x = (*args, *kwargs.values())[0]
        return (by_rows(x, lambda rows: rows * by.to(rows), ""),), {}

    with contextlib.ExitStack() as hooks:
        hooks.callback(source._parameters.update, dict(source._parameters))
        source._parameters.update(divided(source, by)._parameters)
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(undo, with_kwargs=True))
        yield


class Sources:
    """It tries the first block of each kind, and expects the same of the others."""

    def __init__(self, model: nn.Module, blocks: Blocks) -> None:
        self._blocks = blocks
        self._uses = collections.Counter(m for _, m in model.named_modules(remove_duplicate=False))
        self._found: dict[tuple[str, tuple[str, ...]], str | None] = {}

    def of(self, block: Block, layers: list[nn.Module]) -> nn.Module | None:
        """The module of the block whose outputs only these layers read, and in proportion."""
        names = {module: name for name, module in block.module.named_modules()}
        key = repr(block.module), tuple(names[each] for each in layers)
        if key not in self._found:
            source = self._tried(block, layers)
            self._found[key] = None if source is None else names[source]
        name = self._found[key]
        source = None if name is None else block.module.get_submodule(name)
        return source if source is not None and self._uses[source] == 1 else None

    def _outcome(self, block: Block) -> dict[nn.Module | None, list[torch.Tensor]]:
        """Samples of the first batch's outputs: the block's own, and those of its modules that have
        parameters. In the block's, a large residual may hide what a router or an expert adds."""
        samples: dict[nn.Module | None, list[torch.Tensor]] = {}

        def sample(module: nn.Module, _: Any, output: Any) -> None:
            samples.setdefault(module, []).extend(sample_of(output))

        with contextlib.ExitStack() as hooks:
            for each in block.module.modules():
                if isinstance(each, linear_kinds()) or list(each.parameters(recurse=False)):
                    hooks.enter_context(each.register_forward_hook(sample))
            samples[None] = sample_of(self._blocks.run(block, 0))
        return samples

    def _tried(self, block: Block, layers: list[nn.Module]) -> nn.Module | None:
        width = matrix_of(layers[0]).shape[1]
        modules = [each for each in block.module.modules() if each not in layers]
        candidates = [each for each in modules if _outputs(each) == width]
        if not candidates or layers[0] not in (expected := self._outcome(block)):
            return None
        powers = 2.0 ** torch.randint(-3, 4, (width,), generator=torch.Generator().manual_seed(0))
        for candidate in candidates:
            if isinstance(candidate, linear_kinds()) and candidate not in expected:
                continue  # a table, which is read and not called, and is quantized apart
            with _scaled(candidate, layers, powers):
                found = self._outcome(block)
            others = expected.keys() - {candidate}
            if all(agree(expected[each], found.get(each, [])) for each in others):
                return candidate
        return None
