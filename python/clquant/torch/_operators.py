"""The torch operators that stand for a layer in a graph.

`clquant::linear` serves graphs that stay in the process, as torch.compile's do. It runs a module,
which it knows by its packed weights. `clquant::stored_linear` serves exported programs. It takes
the tensors of a `state_dict`, which suit any device, and packs them at its first call on each.
"""

from __future__ import annotations

import json
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from clquant.torch import _bias, _gpu_layer, _gpus, _running, _stored
from clquant.torch._gpu_layer import RowCodes
from clquant.torch._stand_ins import StateTensor
from clquant.torch._state import Mark, mark
from clquant.torch._stored import RECIPE

Tensor = torch.Tensor

_library = torch.library.Library("clquant", "DEF")  # type: ignore[no-untyped-call]


class Owner(Protocol):
    def _compute_with(self, x: Tensor, bias: Tensor | None, codes: RowCodes | None) -> Tensor: ...


# By the memory of the weights.
_owners: weakref.WeakKeyDictionary[Any, weakref.ref[Owner]] = weakref.WeakKeyDictionary()


def note_owner(weights: Tensor, owner: Owner) -> None:
    _owners[weights.untyped_storage()] = weakref.ref(owner)


def run_owner(
    x: Tensor, weights: Tensor, bias: Tensor | None, codes: RowCodes | None = None
) -> Tensor:
    reference = _owners.get(weights.untyped_storage())
    owner = reference() if reference else None
    if owner is None:
        raise RuntimeError(
            "this graph runs a quantized module that is gone, or is in another process. Keep the "
            "model, or use torch.export for a graph that holds the weights itself"
        )
    return owner._compute_with(x, bias, codes)


class _Packed(NamedTuple):
    marks: list[Mark]
    layout: str
    layer: _stored.Layer


# By the memory of the codes, and then by device.
_packed: weakref.WeakKeyDictionary[Any, dict[torch.device, _Packed]] = weakref.WeakKeyDictionary()


def _layer_of(tensors: Sequence[Tensor], layout: str, device: torch.device) -> _stored.Layer:
    state = StateTensor.common_state(tensors)
    if state is not None:  # of a module that lives, and has packed them already
        if state.has_writes() and (owner := state.owner()) is not None:
            owner._settled()  # which also shows a new bias
        state.settle()
        return state.layer
    tensors = [each._values() if isinstance(each, StateTensor) else each for each in tensors]
    by_device = _packed.setdefault(tensors[0].untyped_storage(), {})
    former, marks = by_device.get(device), [mark(each) for each in tensors]
    if former is not None and (former.marks, former.layout) == (marks, layout):
        return former.layer
    label = "the state of an exported layer"
    description = _stored.description_in({RECIPE: _stored.text_tensor(layout)}, label)
    named = dict(zip(sorted([*description["tensors"], RECIPE]), tensors, strict=True))
    if (found := layout_of(_stored.description_in(named, label))) != layout:
        raise ValueError(f"{label} is of another recipe, {found}. The program is for {layout}")
    with _gpus.using(device):
        layer = _stored.layer_from(description, named, label, None)
    layer = _gpu_layer.placed(layer, device, former and former.layer)
    by_device[device] = _Packed(marks, layout, layer)
    return layer


def _stored_linear(
    x: Tensor,
    tensors: Sequence[Tensor],
    bias: Tensor | None,
    exact_bias: Tensor | None,
    shape: Sequence[int],
    layout: str,
) -> Tensor:
    layer = _layer_of(tensors, layout, x.device)
    floats = None if bias is None else _bias.widened(bias, exact_bias)
    return _running.with_bias(layer, x, floats, "")


def empty_result(x: Tensor, shape: Sequence[int], name: str = "") -> Tensor:
    _stored.check_input(x, shape[1], name)
    return x.new_empty((*x.shape[:-1], shape[0]))


def _described(x: Tensor, given: Sequence[Tensor | None], shape: Sequence[int]) -> Tensor:
    """torch also comes here with a real x, if any other tensor is on the meta device."""
    if not x.is_meta and any(each is not None and each.is_meta for each in given):
        raise RuntimeError("a quantized layer is on the meta device. Load a state into it")
    return empty_result(x, shape)


def _note_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weights, bias, *others = inputs
    ctx.sizes = [None if each is None else (each.shape, each.dtype) for each in (x, bias)]
    ctx.for_weights = None if isinstance(weights, Tensor) else [None] * len(weights)
    ctx.others = len(others)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    """torch.compile traces this whether or not it will run, so only running it may raise."""
    x, bias = (size and torch.ops.clquant.no_gradient(gradient, *size) for size in ctx.sizes)
    return x, ctx.for_weights, bias, *[None] * ctx.others


def define(schema: str, run: Any, fake: Any) -> Callable[..., Tensor]:
    name = _library.define(schema)  # type: ignore[no-untyped-call]
    _library.impl(name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"clquant::{name}", fake, lib=_library)
    operator: Callable[..., Tensor] = getattr(torch.ops.clquant, name).default
    return operator


define(
    "no_gradient(Tensor gradient, SymInt[] shape, ScalarType dtype) -> Tensor",
    lambda *_: _running.refuse_backward(),
    lambda gradient, shape, dtype: gradient.new_empty(shape, dtype=dtype),
)
linear = define(
    "linear(Tensor x, Tensor weights, Tensor? bias, int[] shape, bool takes_codes) -> Tensor",
    lambda x, weights, bias, *_: run_owner(x, weights, bias),
    lambda x, weights, bias, shape, _: _described(x, [weights, bias], shape),
)
stored_linear = define(
    "stored_linear(Tensor x, Tensor[] tensors, Tensor? bias, Tensor? exact_bias, int[] shape, "
    "str layout) -> Tensor",
    _stored_linear,
    lambda x, tensors, bias, exact_bias, shape, layout: _described(x, [*tensors, bias], shape),
)
for _each in ("clquant::linear", "clquant::stored_linear"):
    torch.library.register_autograd(_each, _backward, setup_context=_note_inputs, lib=_library)
torch.library.register_torch_dispatch(
    "clquant::stored_linear",
    StateTensor,
    lambda _, __, ___, args, kwargs: _stored_linear(*args, **kwargs),
    lib=_library,
)


def layout_of(description: dict[str, Any]) -> str:
    """The stored form's `recipe`, less the bias, which the operator takes apart."""
    names = [name for name in description["tensors"] if name != "bias"]
    return json.dumps(description | {"tensors": names})
