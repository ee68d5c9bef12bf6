"""Joins transformers' saving and loading, whichever of the two libraries is imported first."""

from __future__ import annotations

import importlib
from types import ModuleType

from clquant.torch import _save_pretrained
from clquant.torch._imports import when_imported


def _extend(modeling_utils: ModuleType) -> None:
    kind = modeling_utils.PreTrainedModel
    kind.save_pretrained = _save_pretrained.with_quantized_layers(kind.save_pretrained)
    if _save_pretrained.is_supported():
        importlib.import_module("clquant.torch._from_pretrained")


def join() -> None:
    when_imported("transformers.modeling_utils", _extend)
