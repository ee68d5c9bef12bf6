"""Makes transformers' `save_pretrained` say which layers are quantized.

The method is wrapped, since only the model that is saved knows that: a part of it may have been
quantized alone, or renamed since. For a model with no module of ours the wrapper does nothing.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from clquant.checkpoints._own import CONFIG_VERSION, METHOD
from clquant.torch._closing import with_float_keys
from clquant.torch._module import QuantizedLinear
from clquant.torch._opened import Opened
from clquant.torch._stored import RECIPE, text_tensor

# Saved as each layer's `weight`. Without clquant, transformers would give a missing weight random
# values and go on, but it refuses one of the wrong shape.
_NOTE = "This layer is quantized. Import clquant.torch before from_pretrained."


def is_supported() -> bool:
    return int(sys.modules["transformers"].__version__.partition(".")[0]) >= 5


class Saved(NamedTuple):
    state: dict[str, torch.Tensor]
    settings: dict[str, Any]  # of the model's config
    is_renamed: bool = False  # whether `save` gives tensors the names of the published checkpoints


def quantized_layers(model: nn.Module) -> dict[str, QuantizedLinear]:
    named = model.named_modules(remove_duplicate=False)
    return {name: each for name, each in named if isinstance(each, QuantizedLinear)}


def in_own_format(
    state: Mapping[str, torch.Tensor], layers: Mapping[str, QuantizedLinear]
) -> Saved:
    """A layer that has several names is stored under its first."""
    saved, same = dict(state), {}
    first_names: dict[QuantizedLinear, str] = {}
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, layer in layers.items():
        tensors = (*layer._description["tensors"], RECIPE)
        keys = [f"{name}.{each}".lstrip(".") for each in tensors]
        if (first := first_names.setdefault(layer, name)) != name:
            same[name] = first
            for key in keys:
                if not key.endswith(".bias"):  # which transformers may tie to another
                    saved.pop(key, None)
            continue
        if absent := [key for key in keys if key not in state or state[key].is_meta]:
            raise ValueError(f"save_pretrained: the state has no values for {', '.join(absent)}")
        groups.setdefault(tensors, []).append(name)
        saved[f"{name}.weight".lstrip(".")] = text_tensor(_NOTE)
    listed = [{"tensors": list(tensors), "modules": names} for tensors, names in groups.items()]
    config = {"quant_method": METHOD, "version": CONFIG_VERSION, "layers": listed, "same": same}
    return Saved(saved, {"quantization_config": config})


@contextlib.contextmanager
def _described(config: Any, settings: Mapping[str, Any]) -> Iterator[None]:
    """Only for the save, as the config may be a float model's too."""
    former = vars(config).get("quantization_config")
    if former is not None and dict(former).get("quant_method") != METHOD:
        raise ValueError(
            "save_pretrained: the model's config has another library's quantization_config, and "
            "can hold only one. Save it with state_dict() or torch.save"
        )
    with contextlib.ExitStack() as undo:
        config.quantization_config = None
        undo.callback(delattr, config, "quantization_config")
        for part in (config, config.get_text_config()):
            for name in settings.keys() & vars(part).keys():
                undo.callback(setattr, part, name, getattr(part, name))
                setattr(part, name, settings[name])
        yield


@contextlib.contextmanager
def _without_stale_file(folder: Path, variant: str | None) -> Iterator[None]:
    """transformers leaves an older single file beside new shards, and then loads that file."""
    infix = f".{variant}" if variant else ""
    single = folder / f"model{infix}.safetensors"
    index = folder / f"model.safetensors.index{infix}.json"
    before = index.stat().st_mtime_ns if index.exists() else None
    yield
    if index.exists() and index.stat().st_mtime_ns != before:
        single.unlink(missing_ok=True)


def with_quantized_layers(save: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(save)
    def save_pretrained(model: Any, *args: Any, _saved: Saved | None = None, **kwargs: Any) -> Any:
        is_ours = any(isinstance(each, QuantizedLinear | Opened) for each in model.modules())
        # A model with an adapter saves only that, and adapters stay in float.
        if not is_ours or getattr(model, "_hf_peft_config_loaded", False):
            return save(model, *args, **kwargs)
        call = inspect.signature(save).bind(model, *args, **kwargs)
        given, layers = call.arguments, quantized_layers(model)
        if not _saved:
            state = given.get("state_dict") or model.state_dict()
            given["state_dict"] = with_float_keys(model, state)
        if not layers:
            return save(*call.args, **call.kwargs)
        if not is_supported():
            raise RuntimeError(
                "save_pretrained of a quantized model needs transformers 5 or later. Upgrade it, "
                "or save the model with state_dict() or torch.save"
            )
        saved = _saved or in_own_format(given["state_dict"], layers)
        given["state_dict"] = saved.state
        folder = Path(given["save_directory"])
        with (
            _described(model.config, saved.settings),
            _without_stale_file(folder, given.get("variant")),
        ):
            return save(*call.args, **call.kwargs)

    return save_pretrained
