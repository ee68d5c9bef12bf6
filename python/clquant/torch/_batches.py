"""Runs batches through a float model, to see what its linear modules take and give."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch import nn

from clquant._base import _extras
from clquant.checkpoints import _contents
from clquant.torch._floats import evaluating

_FUSIBLE = "activation_relu_or_gelu"
Item = TypeVar("Item")
Watcher: TypeAlias = Callable[[str, torch.Tensor, torch.Tensor], None]


def shown(items: Iterable[Item], title: str, progress: bool) -> Iterable[Item]:
    """With a bar, in a terminal or a notebook, once the work has taken a second."""
    if not progress:
        return items
    tqdm = _extras.require("tqdm.auto", "torch", "a progress bar").tqdm
    bar: Iterable[Item] = tqdm(items, title, leave=False, delay=1, disable=None)
    return bar


def blamed_on(name: str, label: str) -> contextlib.AbstractContextManager[None]:
    return _contents.blamed_on(f"{label}: at {name or 'the model'}")


def check_model(model: Any, what: str) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{what} must be a torch.nn.Module, not {type(model).__name__}")


def check_batches(batches: Any, what: str) -> None:
    single = isinstance(batches, torch.Tensor | np.ndarray | Mapping | str)
    if single or not (isinstance(batches, Iterable) or hasattr(batches, "__getitem__")):
        raise TypeError(
            f"{what} must be an iterable of batches, not {type(batches).__name__}. "
            "Put a single batch in a list"
        )


def check_some(count: int, label: str, what: str) -> None:
    if not count:
        raise ValueError(
            f"{label}: {what} is empty. Pass one batch or more; "
            "a generator is empty once it has been read"
        )


def call(model: nn.Module, batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return model(**batch)
    return model(*(batch if isinstance(batch, tuple | list) else [batch]))


@contextlib.contextmanager
def calling_children(model: nn.Module) -> Iterator[None]:
    """Eval mode, in which no module goes round its linear layers."""
    with contextlib.ExitStack() as undo, evaluating(model):
        for module in model.modules():
            if isinstance(module, nn.TransformerEncoderLayer):
                # Its fused path calls no child, and before mid-2024 torch took it in spite of
                # hooks. Turning all fast paths off would bring the padding back.
                undo.callback(setattr, module, _FUSIBLE, getattr(module, _FUSIBLE))
                setattr(module, _FUSIBLE, 0)
        yield


@contextlib.contextmanager
def watching(
    model: nn.Module, modules: Mapping[str, nn.Module], watcher: Watcher, label: str
) -> Iterator[None]:
    """Calls `watcher` with a module's name, and rows of its input and output, whenever it runs.

    The model runs in eval mode, and is left as it was found.
    """

    def hook(name: str, _: nn.Module, args: Any, kwargs: Any, output: torch.Tensor) -> None:
        both = (*args, *kwargs.values())[0], output
        # torch's TransformerEncoder drops padding by nesting its sequences.
        x, y = (torch.cat(each.unbind()) if each.is_nested else each for each in both)
        if x.numel():
            with blamed_on(name, label):
                watcher(name, x.reshape(-1, x.shape[-1]), y.reshape(-1, y.shape[-1]))

    with contextlib.ExitStack() as undo, calling_children(model):
        for name, module in modules.items():
            undo.enter_context(
                module.register_forward_hook(functools.partial(hook, name), with_kwargs=True)
            )
        yield


def watch(
    model: nn.Module,
    modules: Mapping[str, nn.Module],
    batches: Iterable[Any],
    watcher: Watcher,
    label: str,
    what: str,
) -> None:
    count = 0
    with watching(model, modules, watcher, label):
        for batch in batches:
            call(model, batch)
            count += 1
    check_some(count, label, what)
