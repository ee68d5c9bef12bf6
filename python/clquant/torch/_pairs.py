"""A model's quantized layers by name, and the float module that each was made of."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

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
        yield opened, {name: Pair(originals[name], module) for name, module in layers.items()}
