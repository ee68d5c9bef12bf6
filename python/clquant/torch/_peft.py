"""Speaks up where PEFT would take a quantized layer for what it is not."""

from __future__ import annotations

import warnings
from typing import Any

from torch import nn

from clquant.torch._imports import when_imported
from clquant.torch._module import QuantizedLinear


def _check(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    base: Any = getattr(child, "_modules", {}).get("base_layer")
    is_quantized = isinstance(base, QuantizedLinear)
    if is_quantized and base._transposed and any(vars(child).get("use_dora", {}).values()):
        raise ValueError(
            f"DoRA would take the norms of {base._name} along the wrong axis, since a Conv1D's "
            "weight is transposed. Use plain LoRA, or keep that layer in float with skip="
        )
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
