"""A layer in a model's state: the tensors of its file, and a `recipe` that describes them.

docs/guides/torch.md describes the form, which saved models depend on.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from clquant._layers.linear import _files
from clquant._layers.linear._recipe import Recipe

RECIPE = "recipe"
_HEADER = ("format", "format_version")


def description_of(recipe: Recipe) -> dict[str, Any]:
    """What `recipe` holds, as JSON. It is the same for all layers that can share a state."""
    header = _files._header(recipe)
    return {**header, RECIPE: json.loads(header[RECIPE]), "tensors": sorted(_files._forms(recipe))}


def description_in(text: bytes, label: str) -> dict[str, Any]:
    try:
        description = json.loads(text)
        header = {name: str(description[name]) for name in _HEADER}
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ValueError(f"{label} is damaged: its recipe cannot be read") from None
    _files._check_format(header, label)
    if not isinstance(description.get(RECIPE), dict) or not isinstance(
        description.get("tensors"), list
    ):
        raise ValueError(f"{label} is damaged: its recipe is incomplete")
    return dict(description)


def restored(
    description: Mapping[str, Any], arrays: dict[str, NDArray[Any]], label: str
) -> _files.Restored:
    text = json.dumps(description[RECIPE])
    # A state's values may be changed, as any module's may, so it carries no checksum of its own.
    metadata = {name: str(description[name]) for name in _HEADER}
    metadata |= {RECIPE: text, "crc32": _files._checksum(arrays, text)}
    return _files.restored(_files.Stored(arrays, metadata), label)
