"""The torch operators that stand for a layer in a graph.

`clquant::linear` serves graphs that stay in the process, as torch.compile's do. It runs a module,
which it knows by its packed weights. `clquant::stored_linear` serves exported programs. It takes
the tensors of a `state_dict`, which suit any device, and packs them at its first call on each.
`clquant::trainable_linear` is the first with a float weight. Each has an operator for its backward
pass, so that a compiler never holds a decoded weight from the forward pass on.
"""

from __future__ import annotations

import itertools
import json
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from clquant.torch import _bias, _gpu_layer, _gpus, _gradients, _running, _stored
from clquant.torch._gpu_layer import RowCodes
from clquant.torch._stand_ins import StateTensor
from clquant.torch._state import Mark, mark
from clquant.torch._stored import RECIPE

Tensor = torch.Tensor

library = torch.library.Library("clquant", "DEF")  # type: ignore[no-untyped-call]


class Owner(Protocol):
    def _layer_for(self, matrix: Tensor | None) -> _stored.Layer:
        """The layer that it runs, which a trainable module makes of these floats."""


# By the memory of the weights.
_owners: weakref.WeakKeyDictionary[Any, weakref.ref[Owner]] = weakref.WeakKeyDictionary()


def note_owner(weights: Tensor, owner: Owner) -> None:
    _owners[weights.untyped_storage()] = weakref.ref(owner)


def owner_of(weights: Tensor) -> Any:
    reference = _owners.get(weights.untyped_storage())
    owner = reference() if reference else None
    if owner is None:
        raise RuntimeError(
            "this graph runs a quantized module that is gone, or is in another process. Keep the "
            "model, or use torch.export for a graph that holds the weights itself"
        )
    return owner


def run_owner(
    x: Tensor, weights: Tensor, bias: Tensor | None, codes: RowCodes | None = None
) -> Tensor:
    result: Tensor = owner_of(weights)._compute_with(x, bias, codes)
    return result


def _trainable_linear(x: Tensor, key: Tensor, bias: Tensor | None, matrix: Tensor) -> Tensor:
    layer = owner_of(key)._layer_for(matrix)
    return _running.with_bias(layer, x, None if bias is None else bias.float(), "")


class _Packed(NamedTuple):
    marks: list[Mark]
    layout: str
    layer: _stored.Layer


# By the memory of the codes, and then by device.
_packed: weakref.WeakKeyDictionary[Any, dict[torch.device, _Packed]] = weakref.WeakKeyDictionary()


def layer_of(tensors: Sequence[Tensor], layout: str, device: torch.device) -> _stored.Layer:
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
    layer = layer_of(tensors, layout, x.device)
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


def _wanted_gradients(
    layer: _stored.Layer,
    gradient: Tensor,
    x: Tensor | None,
    matrix: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> list[Tensor]:
    found = _gradients.gradients(layer, gradient, x, bias, wanted)
    pairs = zip(found, (gradient, matrix, bias), strict=True)
    return [each.to(like).contiguous() for each, like in pairs if each is not None]


def _linear_backward(gradient: Tensor, x: Any, matrix: Any, bias: Any, *others: Any) -> Any:
    wanted, _, key = others
    return _wanted_gradients(owner_of(key)._layer_for(matrix), gradient, x, matrix, bias, wanted)


def _stored_backward(gradient: Tensor, x: Any, matrix: Any, bias: Any, *others: Any) -> Any:
    wanted, _, tensors, layout = others
    layer = layer_of(tensors, layout, gradient.device)
    return _wanted_gradients(layer, gradient, x, matrix, bias, wanted)


def _empty_gradients(gradient: Tensor, x: Any, matrix: Any, bias: Any, *others: Any) -> Any:
    wanted, size = others[:2]
    likes = gradient.new_empty((*gradient.shape[:-1], size)), matrix, bias
    return [each.new_empty(each.shape) for each in itertools.compress(likes, wanted)]


def _by_field(operator: Any, ctx: Any, gradient: Tensor, *others: Any) -> _gradients.Gradients:
    """What a backward operator gives for the tensors that `_note` saved."""
    _gradients.check_first_order()
    found = iter(operator(gradient, *ctx.saved_tensors[:3], ctx.wanted, ctx.size, *others))
    return _gradients.Gradients(*(next(found) if each else None for each in ctx.wanted))


def _note(ctx: Any, x: Tensor, matrix: Any, bias: Any, *others: Tensor, keeps_input: bool) -> None:
    ctx.wanted = [each is not None and each.requires_grad for each in (x, matrix, bias)]
    ctx.size = x.shape[-1]
    ctx.save_for_backward(x if keeps_input else None, matrix, bias, *others)


def _note_linear(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weights, bias, _, _, reads_input = inputs
    _note(ctx, x, None, bias, weights, keeps_input=reads_input)


def _from_linear(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    found = _by_field(linear_backward, ctx, gradient, ctx.saved_tensors[3])
    return found.x, None, found.bias, None, None, None


def _note_trainable(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, key, bias, matrix = inputs
    _note(ctx, x, matrix, bias, key, keeps_input=True)


def _from_trainable(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    found = _by_field(linear_backward, ctx, gradient, ctx.saved_tensors[3])
    return found.x, None, found.bias, found.weight


def _note_stored(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.tensors, bias, _, _, ctx.layout = inputs
    _note(ctx, x, None, bias, keeps_input=True)


def _from_stored(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    found = _by_field(stored_backward, ctx, gradient, ctx.tensors, ctx.layout)
    return found.x, [None] * len(ctx.tensors), found.bias, None, None, None


def define(schema: str, run: Any, fake: Any) -> Callable[..., Tensor]:
    name = library.define(schema)  # type: ignore[no-untyped-call]
    library.impl(name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"clquant::{name}", fake, lib=library)
    operator: Callable[..., Tensor] = getattr(torch.ops.clquant, name).default
    return operator


linear = define(
    "linear(Tensor x, Tensor weights, Tensor? bias, int[] shape, bool takes_codes, "
    "bool reads_input) -> Tensor",
    lambda x, weights, bias, *_: run_owner(x, weights, bias),
    lambda x, weights, bias, shape, *_: _described(x, [weights, bias], shape),
)
stored_linear = define(
    "stored_linear(Tensor x, Tensor[] tensors, Tensor? bias, Tensor? exact_bias, int[] shape, "
    "str layout) -> Tensor",
    _stored_linear,
    lambda x, tensors, bias, exact_bias, shape, layout: _described(x, [*tensors, bias], shape),
)
trainable_linear = define(
    "trainable_linear(Tensor x, Tensor key, Tensor? bias, Tensor matrix) -> Tensor",
    _trainable_linear,
    lambda x, key, bias, matrix: _described(x, [matrix, bias], matrix.shape),
)
_GIVEN = "Tensor gradient, Tensor? x, Tensor? matrix, Tensor? bias, bool[] wanted, SymInt size"
linear_backward = define(
    f"linear_backward({_GIVEN}, Tensor key) -> Tensor[]", _linear_backward, _empty_gradients
)
stored_backward = define(
    f"stored_backward({_GIVEN}, Tensor[] tensors, str layout) -> Tensor[]",
    _stored_backward,
    _empty_gradients,
)
for _name, _backward, _setup in (
    ("linear", _from_linear, _note_linear),
    ("trainable_linear", _from_trainable, _note_trainable),
    ("stored_linear", _from_stored, _note_stored),
):
    torch.library.register_autograd(
        f"clquant::{_name}", _backward, setup_context=_setup, lib=library
    )
for _name, _run in (("stored_linear", _stored_linear), ("stored_backward", _stored_backward)):
    torch.library.register_torch_dispatch(
        f"clquant::{_name}",
        StateTensor,
        lambda _, __, ___, args, kwargs, run=_run: run(*args, **kwargs),
        lib=library,
    )


def layout_of(description: dict[str, Any]) -> str:
    """The stored form's `recipe`, less the bias, which the operator takes apart."""
    names = [name for name in description["tensors"] if name != "bias"]
    return json.dumps(description | {"tensors": names})
