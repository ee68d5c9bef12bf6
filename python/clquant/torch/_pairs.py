"""A model's quantized layers by name, and the float module that each was made of."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import torch
from torch import nn

from clquant.torch import _opening
from clquant.torch._floats import linear_kinds, matrix_of
from clquant.torch._module import QuantizedLinear
from clquant.torch._trainable import TrainableLinear

Quantized: TypeAlias = QuantizedLinear | TrainableLinear


class Pair(NamedTuple):
    original: nn.Module
    quantized: Quantized


def layers_of(model: nn.Module) -> dict[str, Quantized]:
    named = _opening.named_once(model)
    return {name: each for name, each in named.items() if isinstance(each, Quantized)}


def frozen(module: Quantized) -> QuantizedLinear:
    return module.freeze() if isinstance(module, TrainableLinear) else module


def _is_float(original: nn.Module, module: Quantized) -> bool:
    if isinstance(original, Quantized) or not isinstance(original, linear_kinds()):
        return False
    return matrix_of(original).shape == (module.out_features, module.in_features)


def _differ(one: torch.Tensor, other: torch.Tensor) -> bool:
    """By more than a cast of one model."""
    if one.shape != other.shape or one.is_meta or other.is_meta:
        return False
    narrow, wide = sorted((one, other), key=torch.Tensor.element_size)
    return not torch.allclose(narrow, wide.to(narrow), 0, 0, equal_nan=True)


def _warn_of_other_changes(model: nn.Module, quantized: nn.Module, label: str) -> None:
    originals = dict(model.named_parameters(remove_duplicate=False))
    inside = {id(each) for layer in layers_of(quantized).values() for each in layer.parameters()}
    if changed := [
        name
        for name, each in quantized.named_parameters()
        if id(each) not in inside and name in originals and _differ(each, originals[name])
    ]:
        warnings.warn(
            f"{label}: the models differ in {len(changed)} float parameters, such as {changed[0]}, "
            "so the figures count more than quantizing. Compare before training, and without "
            "fold_scales=True",
            stacklevel=5,
        )


@contextlib.contextmanager
def paired(
    model: nn.Module, quantized: nn.Module, label: str
) -> Iterator[tuple[nn.Module, dict[str, Pair]]]:
    """It also gives the float model, in a form that calls each of those modules."""
    if not (layers := layers_of(quantized)):
        raise ValueError(
            f"{label}: quantized has no quantized layer. The float model comes first, and what "
            "quantize_model returned second"
        )
    with _opening.opened_like(model, quantized) as opened:
        originals = dict(opened.named_modules(remove_duplicate=False))
        for name, module in layers.items():
            if name not in originals or not _is_float(originals[name], module):
                raise ValueError(
                    f"{label}: model has no float layer like quantized's {name!r}. Pass the model "
                    "that was given to quantize_model, without inplace=True"
                )
        _warn_of_other_changes(model, quantized, label)
        yield opened, {name: Pair(originals[name], module) for name, module in layers.items()}
