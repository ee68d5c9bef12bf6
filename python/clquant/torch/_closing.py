"""The way back: our modules as float ones of their former classes, and with their former keys."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from clquant.torch._floats import linear_kinds
from clquant.torch._module import QuantizedLinear
from clquant.torch._opened import Opened, linear_of


def has_codes(module: nn.Module) -> bool:
    return any(isinstance(each, QuantizedLinear) for each in module.modules())


def with_float_keys(model: nn.Module, state: Mapping[str, Any]) -> dict[str, Any]:
    """No config lists an opened module that holds only floats, so no loader would open it."""
    result = dict(state)

    def take(names: Mapping[nn.Module, str], layer: nn.Module, key: str) -> Any:
        return result.pop(f"{names[layer]}.{key}", None)

    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, Opened) and not has_codes(module):
            names = {each: key for key, each in module.named_modules(prefix=name)}
            if f"{names[module._layers()[0]]}.weight" in result:
                joined = module._joined(functools.partial(take, names))
                result |= {f"{name}.{k}": each for k, each in joined.items() if each is not None}
    return result


def _floats(layer: Any, key: str) -> torch.Tensor | None:
    if key == "weight" and isinstance(layer, QuantizedLinear):
        if layer._settled().layer.activation:
            raise ValueError(f"{layer._name} has an activation, which a float layer would lack")
        return layer._dequantized()
    tensor = getattr(layer, key)
    return None if tensor is None else tensor.detach().clone()


def dequantized(module: nn.Module) -> nn.Module:
    """With floats in the place of all its codes. A module that only holds others is changed."""
    if isinstance(module, QuantizedLinear):
        floats = linear_of(*(_floats(module, key) for key in ("weight", "bias")))  # type: ignore[arg-type]
        if module._transposed:
            with torch.device("meta"):
                conv = linear_kinds()[1](module.out_features, module.in_features)
            conv._parameters.update(floats._parameters)
            return conv.train(module.training)
        return floats.train(module.training)
    if isinstance(module, Opened) and has_codes(module):
        module = module._closed(module._joined(_floats))
    for key, child in module._modules.items():
        module._modules[key] = None if child is None else dequantized(child)
    return module
