"""Importing this registers the quantization method that transformers' `from_pretrained` needs.

transformers builds the float model on the meta device. Each listed module gets empty buffers for
its tensors, transformers fills them, and then a quantized module takes its place.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from clquant.checkpoints._contents import blamed_on
from clquant.checkpoints._own import METHOD, check_version
from clquant.torch import _gpus, _opening, _replacing, _stored
from clquant.torch._floats import linear_kinds
from clquant.torch._module import QuantizedLinear

_LABEL = "from_pretrained"


@register_quantization_config(METHOD)
class _Config(QuantizationConfigMixin):
    def __init__(
        self, version: Any = None, layers: Any = None, same: Any = None, **others: Any
    ) -> None:
        with blamed_on(_LABEL):
            check_version(version if isinstance(layers, list) else None)
        vars(self).update(quant_method=METHOD, version=version, layers=layers, same=same or {})


class _Listed(NamedTuple):
    name: str
    module: Any
    tensors: list[str]
    stored_as: str


def _listed(model: Any, config: Any) -> Iterator[_Listed]:
    """The class that loads may lack the head that was saved, or put one round a bare model."""
    groups = [*config.layers, {"modules": list(config.same), "tensors": []}]
    prefix = model.base_model_prefix

    def aliases(saved: str) -> list[str]:
        return [saved, saved.removeprefix(f"{prefix}."), f"{prefix}.{saved}"]

    every = [each for group in groups for name in group["modules"] for each in aliases(name)]
    _opening.put_in(model, _opening.openings_for(model, every))
    modules = dict(model.named_modules(remove_duplicate=False))
    for group in groups:
        for saved in group["modules"]:
            if name := next((each for each in aliases(saved) if each in modules), None):
                if not isinstance(modules[name], linear_kinds()):
                    raise ValueError(f"{_LABEL}: {name} was saved as a linear layer, but is none")
                module: Any = modules[name]
                tensors = group["tensors"] or ["bias"] * (module.bias is not None)
                yield _Listed(name, module, tensors, config.same.get(saved, saved))


def _await_tensors(module: nn.Module, names: list[str]) -> None:
    """The weight stays on the meta device, outside the state. What is not loaded stays empty."""
    if "weight" in module._parameters:
        vars(module)["weight"] = module._parameters.pop("weight")
    module.register_parameter("bias", None)
    for name in names:
        empty = torch.empty(0, dtype=torch.float32, device="meta")
        if name == "bias":
            module.register_parameter(name, nn.Parameter(empty))
        else:
            module.register_buffer(name, empty)


def _quantized(module: Any, name: str, names: list[str], dtype: torch.dtype) -> QuantizedLinear:
    tensors = {key: each for key in names if (each := getattr(module, key)).shape != (0,)}
    label = f"{_LABEL}: the saved state of {name}"
    if absent := [key for key in names if key not in tensors]:
        raise ValueError(f"{label} lacks {', '.join(absent)}")
    if "bias" in tensors:  # which has the model's type if it is tied
        tensors["bias"] = module.bias.detach().float()
        module.bias.data = module.bias.data.to(dtype)
    with _gpus.using(tensors["codes"].device):
        layer = _stored.layer_from(_stored.description_in(tensors, label), tensors, label, None)
    shape = module.weight.shape
    if (layer.out_features, layer.in_features) != (
        shape if isinstance(module, nn.Linear) else shape[::-1]
    ):
        raise ValueError(f"{label} is not for a weight of shape {list(shape)}")
    vars(module)["weight"] = tensors["codes"].new_zeros((), dtype=dtype).expand(shape)
    return QuantizedLinear._of(module, name, layer)


@register_quantizer(METHOD)
class _Loader(HfQuantizer):
    requires_calibration = True  # which means that it only loads

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        self._layers = list(_listed(model, self.quantization_config))
        self._keys = {f"{each.name}.{key}" for each in self._layers for key in each.tensors}
        _replacing.untie(model, {each.module for each in self._layers})
        for name, module, names, _ in self._layers:
            _await_tensors(module, names)
            note = f"{name.removeprefix(f'{model.base_model_prefix}.')}.weight"
            model._keys_to_ignore_on_load_unexpected.add(rf"(^|\.){re.escape(note)}$")

    def param_needs_quantization(self, model: Any, param_name: str, **kwargs: Any) -> bool:
        """For a saved model this only waives the check of the shape, which the recipe makes."""
        return param_name in self._keys

    def postprocess_model(self, model: Any, **kwargs: Any) -> None:
        """Leaves what `quantize_model` would return. transformers refuses to cast a model that it
        knows to be quantized."""
        kept_wide = model._get_dtype_plan(model.config.dtype)
        made: dict[str, QuantizedLinear] = {}
        for name, module, names, stored_as in self._layers:
            if stored_as not in made:
                if "codes" not in names:
                    raise ValueError(
                        f"{_LABEL}: {name} was saved as {stored_as}, which is not here"
                    )
                wide = (to for part, to in kept_wide.items() if re.search(part, f"{name}.weight"))
                made[stored_as] = _quantized(module, name, names, next(wide, module.weight.dtype))
        replacements = {each.module: made[each.stored_as] for each in self._layers}
        _replacing.in_place(model, replacements)
        self._layers = []
        conversions = model._weight_conversions
        self.remove_quantization_config(model)  # type: ignore[no-untyped-call]
        model._weight_conversions = conversions

    def is_serializable(self) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return False
