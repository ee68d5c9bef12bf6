"""What `load_state_dict` makes of the keys that it finds for one quantized layer."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from clquant.torch import _stored
from clquant.torch._stored import RECIPE

# Of the module, in a state's `_metadata`. Version 1 was release 0.1.0's, which stored nothing.
MODULE_VERSION = 2


def _terms(description: Mapping[str, Any]) -> dict[str, Any]:
    return {**description[RECIPE], "tensors": description["tensors"]}


def checked_layer(
    own: Mapping[str, Any], given: _stored.Tensors, label: str, like: _stored.Layer | None
) -> _stored.Layer:
    """The layer that `given` holds, which must be all of one with the description `own`."""
    if RECIPE not in given and "weight" in given:
        raise ValueError(
            f"{label} has a float weight, but the layer is quantized. Load the state into the "
            "float model, then call quantize_model"
        )
    if RECIPE in given:
        stored = _stored.description_in(given, label)
        ours, theirs = _terms(own), _terms(stored)
        if differences := [
            f"{name} is {theirs.get(name)} there and {ours.get(name)} here"
            for name in ours | theirs
            if ours.get(name) != theirs.get(name)
        ]:
            raise ValueError(
                f"{label} is of another recipe: {'; '.join(differences)}. Give quantize_model the "
                "options that the saved model had"
            )
        own = stored  # whose version may differ, with the signs of its scales
    if absent := [name for name in (*own["tensors"], RECIPE) if name not in given]:
        raise ValueError(
            f"{label} lacks {', '.join(absent)}. A quantized layer's keys load all together"
        )
    return _stored.layer_from(own, given, label, like)


@dataclass
class _Load:
    """One call of `load_state_dict`, which gives every module the same list of missing keys.

    A module sees only its own keys. Without `_metadata`, which safetensors drops, only another
    layer's keys can show that a state is not from release 0.1.0.
    """

    missing_keys: list[str]
    has_layers: bool = False
    excused: list[str] = field(default_factory=list)


_latest = threading.local()


def _load_of(missing_keys: list[str]) -> _Load:
    load: _Load | None = getattr(_latest, "load", None)
    if load is None or load.missing_keys is not missing_keys:
        load = _latest.load = _Load(missing_keys)
    return load


def is_for_peft(key: str) -> bool:
    """PEFT loads an adapter as a state that lacks the model, but for biases that it trained."""
    return key.startswith("base_model.model.")


def note_present(missing_keys: list[str]) -> None:
    load = _load_of(missing_keys)
    missing_keys += load.excused
    load.has_layers, load.excused = True, []


def note_absent(keys: list[str], version: int | None, missing_keys: list[str]) -> None:
    load = _load_of(missing_keys)
    if load.has_layers or is_for_peft(keys[0]) or (version or 1) >= MODULE_VERSION:
        missing_keys += keys
        return
    if not load.excused:
        warnings.warn(
            f"this state seems to have no quantized layers, as one that clquant 0.1.0 saved: it "
            f"lacks {keys[0]}. The layers that it lacks keep the values that they have",
            stacklevel=2,
        )
    load.excused += keys
