"""A quantized model's state and config in the form of compressed-tensors."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from clquant.checkpoints import _compressed_writing
from clquant.checkpoints._compressed_formats import LIBRARY
from clquant.torch import _opening
from clquant.torch._floats import to_torch
from clquant.torch._module import QuantizedLinear
from clquant.torch._names import is_pretrained, names_in_files
from clquant.torch._save_pretrained import Saved


def _refusal(name: str, what: object) -> ValueError:
    return ValueError(
        f"save: {name or 'the model'} needs what compressed-tensors cannot hold: {what}. Give it "
        'another recipe, skip it, or save with format="clquant"'
    )


def _untied(model: Any, layers: Mapping[str, QuantizedLinear]) -> dict[str, Any]:
    """What stops a loader from tying the embedding to a head that is now codes."""
    if not is_pretrained(model) or not getattr(model.config, "tie_word_embeddings", False):
        return {}
    head = next((k for k, v in layers.items() if v is model.get_output_embeddings()), None)
    if head is None:
        return {}
    if model.config.is_encoder_decoder:  # whose config means more by that setting
        raise _refusal(head, "codes for a weight that an encoder and a decoder share")
    return {"tie_word_embeddings": False}


def _settings(model: nn.Module, layers: Mapping[str, QuantizedLinear]) -> dict[str, Any]:
    shapes = {
        name: torch.Size([each.out_features, each.in_features])
        for name, each in model.named_modules(remove_duplicate=False)
        if isinstance(each, nn.Linear)
    }
    holders, in_files, groups = _opening.holders(model), names_in_files(model, shapes), {}
    for name, layer in layers.items():
        if layer in holders:
            raise _refusal(name, f"a module of the kind {holders[layer]._kind!r}")
        if layer._transposed:
            raise _refusal(name, "transformers' Conv1D")
        if name not in in_files:
            raise _refusal(name, "a weight that transformers joins or splits as it saves")
        try:
            groups[name] = _compressed_writing.group_of(layer._settled().layer._recipe)
        except ValueError as error:
            raise _refusal(name, error) from None
    floats = [name for name in shapes if name not in layers]
    config = _compressed_writing.config_of(groups, floats, in_files)
    return {"quantization_config": config, **_untied(model, layers)}


def _warn_of_rounding(layers: Mapping[str, QuantizedLinear], state: Mapping[str, Any]) -> None:
    messages = {}
    for name, module in layers.items():
        weights, dtype = module._settled().layer._recipe.weights, module._like_weight.dtype
        if weights._two_level and weights.match != LIBRARY:
            cause = "compressed-tensors holds the reciprocal of NVFP4's global scale"
            messages[cause] = f'quantize with clq.Format("nvfp4", match="{LIBRARY}")'
        if state[f"{name}.weight_scale".lstrip(".")].element_size() > dtype.itemsize:
            cause = f"transformers will round the float32 scales to the model's {dtype}"
            messages[cause] = (
                "load it as float32, or give the weights' Format that type as its scale_dtype"
            )
    for cause, cure in messages.items():
        warnings.warn(
            f"save: {cause}, so weights may differ in their last bit. For the same ones, {cure}",
            stacklevel=4,
        )


def exported(model: nn.Module, layers: Mapping[str, QuantizedLinear]) -> Saved:
    settings = _settings(model, layers)
    kept = model.state_dict(keep_vars=True)  # which unpacks no layer
    state = {k: v.detach() for k, v in kept.items() if k.rpartition(".")[0] not in layers}
    for name, module in layers.items():
        dtype = str(module._like_weight.dtype).removeprefix("torch.")
        arrays = _compressed_writing.tensors_of(module._settled().layer, dtype)
        state |= {f"{name}.{key}".lstrip("."): to_torch(each) for key, each in arrays.items()}
    _warn_of_rounding(layers, state)
    return Saved(state, settings)
