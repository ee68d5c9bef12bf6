"""Writes a quantized model as a folder, whole or not at all."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from clquant._base import _extras, _writing
from clquant._formats._fields import word
from clquant.checkpoints._compressed_formats import LIBRARY
from clquant.checkpoints._own import METHOD
from clquant.checkpoints._shards import SINGLE
from clquant.torch import _exporting, _opening, _save_pretrained
from clquant.torch._batches import check_model
from clquant.torch._filling import listing
from clquant.torch._names import is_pretrained
from clquant.torch._trainable import TrainableLinear

_CONFIG = "config.json"
_OUTDATED = r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|quant(ize)?_config\.json"


def _check_values(model: nn.Module) -> None:
    for name, module in model.named_modules():
        if "peft_config" in vars(module):
            raise ValueError(
                "save: the model has a PEFT adapter, whose modules no config describes. Save the "
                "adapter with save_pretrained, and the model before you attach it"
            )
        if isinstance(module, TrainableLinear):
            raise ValueError(
                f"save: {name or 'the model'} is trainable, and holds floats. Call "
                "clquant.torch.freeze first, or save its state_dict() to go on training"
            )
    for name, value in model.state_dict(keep_vars=True).items():
        if not isinstance(value, torch.Tensor):
            raise ValueError(f"save: {name} is no tensor, so safetensors cannot hold it")
    if empty := [k for k, v in model.state_dict(keep_vars=True).items() if v.is_meta]:
        raise ValueError(f"save: the model has no values for {listing(empty)}")


def _apart(state: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """safetensors takes only dense tensors that share no memory."""
    tensors, seen = {}, set()
    for name, each in state.items():
        memory = each.device, each.untyped_storage().data_ptr()
        tensors[name] = (each.clone() if memory in seen else each).contiguous()
        seen.add(memory)
    return tensors


def _compiled_parts(model: nn.Module) -> dict[nn.Module, Any]:
    """What torch.compile has wrapped, whose wrappers would be in the tensors' names."""
    return {each: each._orig_mod for each in model.modules() if "_orig_mod" in each._modules}


def _write(model: Any, folder: Path, format: str) -> None:
    safetensors = _extras.require("safetensors", "checkpoints", "save")
    _check_values(model)
    if not (layers := _save_pretrained.quantized_layers(model)):
        raise ValueError("save: the model has no quantized layer. Call quantize_model first")
    if format == METHOD:
        saved = _save_pretrained.in_own_format(model.state_dict(), layers)
    else:
        saved = _exporting.exported(model, layers)
    with _writing.whole_folder(folder, _OUTDATED, _CONFIG) as draft:
        try:
            if is_pretrained(model):
                model.save_pretrained(draft, save_original_format=saved.is_renamed, _saved=saved)
            else:
                write = _extras.require("safetensors.torch", "checkpoints", "save").save_file
                write(_apart(saved.state), draft / SINGLE, {"format": "pt"})
                (draft / _CONFIG).write_text(json.dumps(saved.settings, indent=2) + "\n")
        except safetensors.SafetensorError as error:
            raise OSError(f"save: {folder} cannot be written: {error}") from None


def save(model: nn.Module, folder: str | os.PathLike[str], *, format: str = "clquant") -> None:
    """Write a quantized model as config.json and safetensors, which `load` reads.

    If the call raises, the folder is as it was. Otherwise the files replace those of any model
    that was there. Other files, such as a tokenizer's, stay.

    Parameters
    ----------
    model : torch.nn.Module
        What `quantize_model` or `load` returned.
    folder : str or os.PathLike
        It is made if it does not exist.
    format : {"clquant", "compressed-tensors"}, default "clquant"
        "clquant" holds every recipe and every kind of module. transformers and vLLM read
        "compressed-tensors" without clquant, but it holds only some recipes.

    Raises
    ------
    ValueError
        If the format cannot hold a layer, or the model has no quantized layer, a trainable one, an
        adapter or no values. Nothing has been written then.
    OSError
        If the folder cannot be written.
    ImportError
        If the `checkpoints` extra is not installed.

    Warns
    -----
    UserWarning
        If a scale will be rounded, by compressed-tensors or by transformers as it loads that.

    Examples
    --------
    >>> import os, torch
    >>> from clquant.torch import quantize_model, save
    >>> model = quantize_model(torch.nn.Sequential(torch.nn.Linear(64, 3)), weights="mxfp4")
    >>> save(model, "mxfp4", format="compressed-tensors")
    >>> sorted(os.listdir("mxfp4"))
    ['config.json', 'model.safetensors']
    """
    check_model(model, "save: model")
    word(format, (METHOD, LIBRARY), "save: format")
    with _opening.opened(model, _compiled_parts(model)) as plain:
        _write(plain, Path(folder), format)
