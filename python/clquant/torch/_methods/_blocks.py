"""Runs batches through any model one block at a time, without tracing it.

A *block* is a module whose layers are quantized together, and a *stack* is a run of blocks, such as
a transformer's layers. To reach a block, the model is called as usual, so its own code makes the
masks and whatever else lies between blocks. But earlier blocks *replay*: the last one of each stack
gives the output that it had, and the others give zeros. So a batch keeps one output for each stack.

That is right if a block needs no more of the earlier ones, which is tried on the first batch. From
where it fails, and for a batch that takes another path, the model runs from its start instead.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from clquant.torch._batches import Watcher, call, calling_children, watching
from clquant.torch._methods._stacks import Block, blocks_of
from clquant.torch._recipes import LABEL

_SAMPLED = 4096  # values of an output, by which two runs are compared


class _Reached(BaseException):
    """Ends a run. A model's own `except Exception` lets it pass."""


class _Strayed(BaseException):
    """A batch calls other blocks than the first one did."""


@dataclass(frozen=True)
class _Outline:
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device


def _outline(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return None if value.is_nested else _Outline(value.shape, value.dtype, value.device)
    return value if isinstance(value, int | float | str) else None


def _copied(output: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.clone, output)


def sample_of(output: Any) -> list[torch.Tensor]:
    """Some values from all over each tensor in it."""
    tensors = [each for each in tree_leaves(output) if isinstance(each, torch.Tensor)]
    flat = [(each.values() if each.is_nested else each).flatten() for each in tensors]
    return [each[:: len(each) // _SAMPLED | 1].clone() for each in flat]


def agree(samples: Sequence[torch.Tensor], others: Sequence[torch.Tensor]) -> bool:
    """A GPU may add in another order each time."""

    def is_close(a: torch.Tensor, b: torch.Tensor) -> bool:
        if a.shape != b.shape or not a.is_floating_point():
            return torch.equal(a, b)
        tolerance = max(2 * torch.finfo(a.dtype).eps, 1e-5)
        a, b = (each.float().nan_to_num(0, 0, 0) for each in (a, b))
        return bool((a - b).norm() <= tolerance * a.norm())

    return len(samples) == len(others) and all(map(is_close, samples, others))


@dataclass
class _History:
    """Of the calls of blocks that one batch has behind it."""

    outlines: list[Any] = field(default_factory=list)
    last: dict[Hashable, tuple[int, Any]] = field(default_factory=dict)  # by stack
    has_strayed: bool = False


class _Call(NamedTuple):
    block: Block
    sample: list[torch.Tensor]


_Step = Callable[[Block, Callable[[], Any]], Any]


class Blocks:
    """Within `with`, the model is in eval mode and has other forwards."""

    def __init__(
        self, model: nn.Module, layers: Mapping[str, nn.Module], batches: Sequence[Any]
    ) -> None:
        self._model, self._batches = model, batches
        self._blocks = blocks_of(model, layers)
        self._forwards: dict[nn.Module, Callable[..., Any]] = {}
        self._histories = [_History() for _ in batches]
        self._undo = contextlib.ExitStack()
        self._step: _Step = lambda _, forward: forward()
        self._current: Block | None = None
        self._calls: list[_Call] = []  # that the first batch makes
        self._places: dict[Block, int] = {}  # in those, if all of a block's work is in that call
        self._replayable = 0

    def __enter__(self) -> Blocks:
        with self._undo:
            self._undo.enter_context(calling_children(self._model))
            for block in self._blocks:
                self._forwards[block.module] = block.module.forward
                self._redirect(block.module, functools.partial(self._enter, block))
            self._survey()
            self._rehearse()
            self._undo = self._undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()
        self._histories.clear()

    def in_order(self) -> list[Block]:
        """Those that have layers, as they run."""
        order = dict.fromkeys([*(each.block for each in self._calls), *self._blocks])
        return [block for block in order if block.layers]

    def stand_in(self, module: nn.Module, other: nn.Module) -> None:
        """From now on a call of `module` runs `other`."""
        if module in self._forwards:
            self._forwards[module] = other.forward
        else:
            self._redirect(module, other.forward)

    def watch(self, block: Block, modules: Mapping[str, nn.Module], watcher: Watcher) -> None:
        """Shows `watcher` all calls of these modules of a block. Blocks must come in order."""
        with watching(self._model, modules, watcher, LABEL):
            for index in range(len(self._batches)):
                self.run(block, index)

    def run(self, block: Block, index: int) -> Any:
        """The block's output for a batch. If it has no single one, the model's."""
        batch, history, place = (
            self._batches[index],
            self._histories[index],
            self._places.get(block),
        )
        if place is None:
            return call(self._model, batch)
        if place < self._replayable and not history.has_strayed:
            try:
                return self._replay(batch, history, place, keeps_it=False)
            except _Strayed:
                pass
        self._histories[index] = _History(has_strayed=True)
        return self._until(batch, block, lambda _, forward: forward(), lambda: True)

    def _redirect(self, module: nn.Module, forward: Callable[..., Any]) -> None:
        own = vars(module)
        if "forward" in own:
            self._undo.callback(own.__setitem__, "forward", own["forward"])
        else:
            self._undo.callback(own.pop, "forward")
        own["forward"] = forward

    def _enter(self, block: Block, /, *args: Any, **kwargs: Any) -> Any:
        forward = functools.partial(self._forwards[block.module], *args, **kwargs)
        if self._current is not None:
            return forward()
        self._current = block
        try:
            return self._step(block, forward)
        finally:
            self._current = None

    @contextlib.contextmanager
    def _stepping(self, step: _Step) -> Iterator[None]:
        usual, self._step = self._step, step
        try:
            yield
        finally:
            self._step = usual

    def _until(self, batch: Any, block: Block, step: _Step, is_due: Callable[[], bool]) -> Any:
        def stop(_: nn.Module, __: Any, output: Any) -> None:
            if is_due():
                raise _Reached(output)

        with self._stepping(step), block.module.register_forward_hook(stop):
            try:
                call(self._model, batch)
            except _Reached as reached:
                return reached.args[0]
        return None

    def _replay(self, batch: Any, history: _History, end: int, *, keeps_it: bool) -> Any:
        """The output of the call at `end`. The calls before it join the history."""
        place = -1

        @functools.cache
        def zeros(like: _Outline) -> torch.Tensor:
            return torch.zeros(like.shape, dtype=like.dtype, device=like.device)

        def step(block: Block, forward: Callable[[], Any]) -> Any:
            nonlocal place
            place += 1
            if place > end or self._calls[place].block is not block:
                raise _Strayed
            if place < len(history.outlines):
                last, output = history.last[block.stack]
                if last == place:
                    return _copied(output)
                return tree_map_only(_Outline, zeros, history.outlines[place])
            output = forward()
            if place < end or keeps_it:
                history.outlines.append(tree_map(_outline, output))
                history.last[block.stack] = place, _copied(output)
            return output

        return self._until(batch, self._calls[end].block, step, lambda: place == end)

    def _survey(self) -> None:
        owners = {name: block for block in self._blocks for name in block.layers}
        scattered = set()

        def note(block: Block, *_: Any) -> None:
            if self._current is not block and (self._current or not block.is_layer):
                scattered.add(block)

        def step(block: Block, forward: Callable[[], Any]) -> Any:
            self._calls.append(_Call(block, []))
            return forward()

        def sample(block: Block, _: nn.Module, __: Any, output: Any) -> None:
            if self._current is None:
                self._calls[-1] = _Call(block, sample_of(output))

        with contextlib.ExitStack() as hooks, self._stepping(step):
            for name, block in owners.items():
                hook = functools.partial(note, block)
                hooks.enter_context(block.layers[name].register_forward_pre_hook(hook))
            for block in self._blocks:
                hook = functools.partial(sample, block)
                hooks.enter_context(block.module.register_forward_hook(hook))
            call(self._model, self._batches[0])
        counts = collections.Counter(each.block for each in self._calls)
        self._places = {
            block: place
            for place, (block, _) in enumerate(self._calls)
            if counts[block] == 1 and block not in scattered
        }

    def _rehearse(self) -> None:
        history = _History()
        end = max((place + 1 for block, place in self._places.items() if block.layers), default=0)
        for place, (_, expected) in enumerate(self._calls[:end]):
            try:
                output = self._replay(self._batches[0], history, place, keeps_it=True)
            except (Exception, _Strayed):  # the model's code may refuse the zeros in any way
                return
            if not expected or not agree(expected, sample_of(output)):
                return
            self._replayable = place + 1
