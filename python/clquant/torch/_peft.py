"""Warns if PEFT takes a frozen layer for one that it can train whole, as it does a head."""

from __future__ import annotations

import warnings

from torch import nn

from clquant.torch._imports import when_imported
from clquant.torch._module import QuantizedLinear


def _check(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    is_wrapped = (type(parent).__name__, name) == ("ModulesToSaveWrapper", "original_module")
    if is_wrapped and child is not None:
        names = [each._name for each in child.modules() if isinstance(each, QuantizedLinear)]
        if names:
            warnings.warn(
                f"PEFT is to train {', '.join(names)} whole, but a quantized weight cannot change. "
                f"Keep it in float with skip={names}, or quantize it with trainable=True",
                stacklevel=2,
            )


def join() -> None:
    when_imported(
        "peft", lambda _: nn.modules.module.register_module_module_registration_hook(_check)
    )
