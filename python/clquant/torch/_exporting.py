"""A quantized model's state and config in the form of compressed-tensors."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from clquant.checkpoints import _compressed_writing
from clquant.checkpoints._compressed_formats import LIBRARY
from clquant.torch import _opening
from clquant.torch._experts import QuantizedExperts
from clquant.torch._floats import name_of, to_torch
from clquant.torch._module import QuantizedLinear
from clquant.torch._names import expert_parts_in_files, is_pretrained, names_in_files
from clquant.torch._save_pretrained import Saved

_WHOLE_ROWS = ("channel", "tensor")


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


class _Part(NamedTuple):
    """What is one module in the files."""

    module: QuantizedLinear
    group: dict[str, Any]
    rows: slice = slice(None)


def _part(name: str, module: QuantizedLinear) -> _Part:
    if module._transposed:
        raise _refusal(name, "transformers' Conv1D")
    try:
        return _Part(module, _compressed_writing.group_of(module._settled().layer._recipe))
    except ValueError as error:
        raise _refusal(name, error) from None


def _expert_parts(model: nn.Module, name: str, part: _Part) -> dict[str, _Part]:
    """One expert's layer under the names of the files, which have its gate apart."""
    holder, stack, index = name.rsplit(".", 2)
    weights, experts = part.group["weights"], model.get_submodule(holder)
    is_packed = part.group["format"] == "pack-quantized" and weights["symmetric"]
    is_fp8 = part.group["format"] == "float-quantized" and weights["strategy"] in _WHOLE_ROWS
    if not is_packed and not is_fp8:  # transformers would fail, or leave some of their tensors out
        raise _refusal(
            name, "experts other than symmetric integers, not in W8A8, or E4M3 by row or tensor"
        )
    joined = "gate_up" if experts.has_gate and stack != "down" else stack
    names = expert_parts_in_files(model, f"{holder}.{joined}_proj")
    if len(names) != len(joined.split("_")) or experts.has_bias or not holder.endswith(".experts"):
        raise _refusal(name, "experts that transformers does not save one by one")
    if stack != "gate_up":
        return {f"{holder}.{index}.{names[joined.split('_').index(stack)]}": part}
    half = part.module.out_features // 2
    halves = zip(names, (slice(half), slice(half, None)), strict=True)
    return {f"{holder}.{index}.{each}": part._replace(rows=rows) for each, rows in halves}


def _parts(
    model: nn.Module, layers: Mapping[str, QuantizedLinear]
) -> tuple[dict[str, _Part], dict[str, _Part]]:
    """The linear modules', and the experts'."""
    holders = _opening.holders(model)
    linear: dict[str, _Part] = {}
    experts: dict[str, _Part] = {}
    for name, module in layers.items():
        if module not in holders:
            linear[name] = _part(name, module)
        elif (kind := holders[module]._kind) != "experts" or holders[module] is model:
            raise _refusal(name, f"a module of the kind {kind!r}")
        else:
            part = _part(name, module)
            if experts and next(iter(experts.values())).group != part.group:
                raise _refusal(name, "experts with different recipes")
            experts |= _expert_parts(model, name, part)
    for name, module in model.named_modules():
        is_left = module in holders and not isinstance(module, QuantizedLinear)
        if is_left or (experts and _has_float_experts(module)):
            raise _refusal(name, "experts in float beside quantized ones")
    return linear, experts


def _has_float_experts(module: nn.Module) -> bool:
    return _opening.opener_of(module) is QuantizedExperts


def _matrices(model: nn.Module) -> Iterator[tuple[str, torch.Size]]:
    """A router counts too, as it is a linear layer in vLLM."""
    for name, module in model.named_modules(remove_duplicate=False):
        weight = module._parameters.get("weight")
        if isinstance(module, nn.Linear):
            yield name, torch.Size([module.out_features, module.in_features])
        elif weight is not None and weight.ndim == 2 and not isinstance(module, nn.Embedding):
            yield name, weight.shape


def _warn_of_rounding(parts: Mapping[str, _Part], state: Mapping[str, Any]) -> None:
    messages = {}
    for name, (module, _, _) in parts.items():
        layer, dtype = module._settled().layer, module._like_weight.dtype
        if not _compressed_writing.keeps_global_scale(layer):
            cause = "compressed-tensors holds the reciprocal of NVFP4's global scale"
            messages[cause] = f'quantize with clq.Format("nvfp4", match="{LIBRARY}")'
        if state[f"{name}.weight_scale".lstrip(".")].element_size() > dtype.itemsize:
            cause = f"transformers will round the float32 scales to the model's {dtype}"
            messages[cause] = (
                "load it there with CompressedTensorsConfig(dequantize=True) or as float32, or "
                "give the weights' Format that type as its scale_dtype"
            )
    for cause, cure in messages.items():
        warnings.warn(
            f"save: {cause}, so weights may differ in their last bit. For the same ones, {cure}",
            stacklevel=4,
        )


def exported(model: nn.Module, layers: Mapping[str, QuantizedLinear]) -> Saved:
    linear, experts = _parts(model, layers)
    # transformers takes experts that are saved one by one for quantized ones.
    is_renamed = not any(map(_has_float_experts, model.modules()))
    held = _opening.holders(model)
    shapes = {k: v for k, v in _matrices(model) if layers.get(k) not in held}
    in_files = names_in_files(model, shapes) if is_renamed else {name: name for name in shapes}
    if name := next((name for name in linear if name not in in_files), None):
        raise _refusal(name, "a weight that transformers joins or splits as it saves")
    config = _compressed_writing.config_of(
        {name: each.group for name, each in linear.items()},
        next((each.group for each in experts.values()), None),
        [name for name in shapes if name not in layers],
        in_files,
    )
    settings = {"quantization_config": config, **_untied(model, layers)}
    kept = model.state_dict(keep_vars=True)  # which unpacks no layer
    state = {k: v.detach() for k, v in kept.items() if k.rpartition(".")[0] not in layers}
    for name, (module, _, rows) in (linear | experts).items():
        dtype = name_of(module._like_weight.dtype)
        arrays = _compressed_writing.tensors_of(module._settled().layer, rows, dtype)
        state |= {f"{name}.{key}".lstrip("."): to_torch(each) for key, each in arrays.items()}
    _warn_of_rounding(linear | experts, state)
    return Saved(state, settings, is_renamed)
