"""Makes transformers' `save_pretrained` say which layers are quantized.

The method is wrapped, since only the model that is saved knows that: a part of it may have been
quantized alone, or renamed since. For a model with no quantized layer the wrapper does nothing.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from clquant.torch._module import QuantizedLinear
from clquant.torch._stored import RECIPE, text_tensor

METHOD = "clquant"
CONFIG_VERSION = 1
# Saved as each layer's `weight`. Without clquant, transformers would give a missing weight random
# values and go on, but it refuses one of the wrong shape.
_NOTE = "This layer is quantized. Import clquant.torch before from_pretrained."


def is_supported() -> bool:
    return int(sys.modules["transformers"].__version__.partition(".")[0]) >= 5


def _quantization_config(layers: Mapping[str, QuantizedLinear]) -> dict[str, Any]:
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, layer in layers.items():
        groups.setdefault((*layer._description["tensors"], RECIPE), []).append(name)
    listed = [{"tensors": list(tensors), "modules": names} for tensors, names in groups.items()]
    return {"quant_method": METHOD, "version": CONFIG_VERSION, "layers": listed}


def _to_save(
    state: Mapping[str, torch.Tensor], layers: Mapping[str, QuantizedLinear]
) -> dict[str, torch.Tensor]:
    saved, seen = dict(state), set()
    for name, layer in layers.items():
        keys = [f"{name}.{each}" for each in (*layer._description["tensors"], RECIPE)]
        if absent := [key for key in keys if key not in state or state[key].is_meta]:
            raise ValueError(f"save_pretrained: the state has no values for {', '.join(absent)}")
        if layer in seen:  # safetensors refuses tensors that share memory
            saved |= {key: state[key].clone() for key in keys}
        seen.add(layer)
        saved[f"{name}.weight"] = text_tensor(_NOTE)
    return saved


@contextlib.contextmanager
def _described(config: Any, layers: Mapping[str, QuantizedLinear]) -> Iterator[None]:
    """Only for the save, as the config may be a float model's too."""
    former = vars(config).get("quantization_config")
    if former is not None and dict(former).get("quant_method") != METHOD:
        raise ValueError(
            "save_pretrained: the model's config has another library's quantization_config, and "
            "can hold only one. Save it with state_dict() or torch.save"
        )
    config.quantization_config = _quantization_config(layers)
    try:
        yield
    finally:
        del config.quantization_config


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
    def save_pretrained(model: Any, *args: Any, **kwargs: Any) -> Any:
        named = model.named_modules(remove_duplicate=False)
        layers = {name: each for name, each in named if isinstance(each, QuantizedLinear)}
        # A model with an adapter saves only that, and adapters stay in float.
        if not layers or getattr(model, "_hf_peft_config_loaded", False):
            return save(model, *args, **kwargs)
        if not is_supported():
            raise RuntimeError(
                "save_pretrained of a quantized model needs transformers 5 or later. Upgrade it, "
                "or save the model with state_dict() or torch.save"
            )
        call = inspect.signature(save).bind(model, *args, **kwargs)
        given = call.arguments
        given["state_dict"] = _to_save(given.get("state_dict") or model.state_dict(), layers)
        folder = Path(given["save_directory"])
        with _described(model.config, layers), _without_stale_file(folder, given.get("variant")):
            return save(*call.args, **call.kwargs)

    return save_pretrained
