"""Rows of a linear module's weight, for the modules that look them up and never call it.

`clquant::rows` serves graphs in the process, and `clquant::stored_rows` exported programs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from clquant.torch import _inputs, _operators, _running, _stored
from clquant.torch._layer_rows import decoded_rows
from clquant.torch._module import QuantizedLinear
from clquant.torch._stand_ins import StateTensor
from clquant.torch._trainable import TrainableLinear

Tensor = torch.Tensor


def _check_range(indexes: Tensor, count: int, name: str) -> None:
    """To look at a GPU's would wait, so torch checks those there, as it does for its own."""
    wrong, what = (indexes < 0) | (indexes >= count), f"{name or 'the embedding'} has {count} rows"
    if indexes.is_cuda:
        torch._assert_async(~wrong.any(), f"{what}, and an index is out of range")
    elif wrong.any():
        raise IndexError(f"{what}, so index {indexes[wrong][0]} is out of range")


def _read(layer: _stored.Layer, indexes: Tensor, like: Tensor, name: str) -> Tensor:
    """`like` has the result's type and device."""
    flat, recipe = indexes.reshape(-1).long(), layer._recipe
    _check_range(flat, layer.out_features, name)
    if recipe.smoothing is None and recipe.rotation is None:
        rows = decoded_rows(layer, flat, like.dtype)
    else:
        rows = _inputs.pulled_back(decoded_rows(layer, flat, torch.float32), recipe)
    return rows.to(like).reshape(*indexes.shape, layer.in_features).contiguous()


def _of_module(module: Any, indexes: Tensor, like: Tensor) -> Tensor:
    state = module._shown_state()
    # Settling would read a GPU's bias, which waits.
    if state is None or state.has_writes():
        state = module._settled()
    return _read(state.layer, indexes, like, module._name)


def _stored_rows(
    indexes: Tensor, tensors: Sequence[Tensor], like: Tensor, width: int, layout: str
) -> Tensor:
    return _read(_operators.layer_of(tensors, layout, like.device), indexes, like, "")


def _empty_rows(indexes: Tensor, _: Any, like: Tensor, width: int, *layout: str) -> Tensor:
    return like.new_empty((*indexes.shape, width))


_rows = _operators.define(
    "rows(Tensor indexes, Tensor weights, Tensor like, int width) -> Tensor",
    lambda indexes, weights, like, _: _of_module(_operators.owner_of(weights), indexes, like),
    _empty_rows,
)
_rows_of_stored = _operators.define(
    "stored_rows(Tensor indexes, Tensor[] tensors, Tensor like, int width, str layout) -> Tensor",
    _stored_rows,
    _empty_rows,
)
torch.library.register_torch_dispatch(
    "clquant::stored_rows",
    StateTensor,
    lambda _, __, ___, args, kwargs: _stored_rows(*args, **kwargs),
    lib=_operators.library,
)


def _quantized_rows(module: QuantizedLinear, indexes: Tensor) -> Tensor:
    like, width = module._like_weight, module.in_features
    if not torch.compiler.is_compiling() and _running.is_unobserved(indexes, None):
        return _of_module(module, indexes, like)
    tensors = [module._buffers[name] for name in sorted(module._stand_ins)]
    if torch.compiler._is_exporting_flag or not all(isinstance(e, StateTensor) for e in tensors):
        return _rows_of_stored(indexes, tensors, like, width, module._layout)
    return _rows(indexes, module._graph_weights, like, width)


def _trainable_rows(module: TrainableLinear, indexes: Tensor, options: dict[str, Any]) -> Tensor:
    """They have the frozen layer's bits, and the float rows' gradient."""
    matrix = module._floats()
    floats = nn.functional.embedding(indexes, matrix, **options)
    rows = _running.undisturbed(
        lambda each: _read(module._layer_for(each), indexes, each, module._name)
    )(matrix.detach())
    return rows + (floats - floats.detach())


def rows_of(module: Any, indexes: Tensor, **options: Any) -> Tensor:
    """The options are those of torch's `embedding` that shape its gradient."""
    if hasattr(module, "get_base_layer"):  # PEFT has wrapped it, as it may any nn.Linear
        module = module.get_base_layer()
    if isinstance(module, QuantizedLinear):
        return _quantized_rows(module, indexes)
    if isinstance(module, TrainableLinear):
        return _trainable_rows(module, indexes, options)
    return nn.functional.embedding(indexes, module.weight, **options)


def all_rows(module: Any) -> Tensor:
    """The `[out, in]` weight that it computes with."""
    like = module._like_weight if isinstance(module, QuantizedLinear) else module.weight
    return rows_of(module, torch.arange(module.out_features, device=like.device))
