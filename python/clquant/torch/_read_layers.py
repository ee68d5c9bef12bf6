"""The layers whose rows are read and which are never called: embeddings and narrow filters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from torch import nn

from clquant.torch._embedding import QuantizedEmbedding
from clquant.torch._module import QuantizedLinear
from clquant.torch._opened import Opened

Module = TypeVar("Module", bound=nn.Module)
_OF_CALLS = (
    *("input_scale", "percentile", "smoothing", "smoothing_alpha", "rotation"),
    *("accumulator", "activation", "variant", "method", "damping", "fold_scales"),
)


def _loses_options(options: Mapping[str, Any]) -> bool:
    asked = (each for key in _OF_CALLS if (each := options.get(key)) is not None)
    return options.get("inputs") != "float" or any(str(each) != "nearest" for each in asked)


def restrict(options: dict[str, dict[str, Any]], holders: Mapping[str, Opened]) -> list[str]:
    """Leaves such layers only their weights' options, and names the convolutions that lose any."""
    losers = []
    for name, own in options.items():
        if name in holders and (holder := holders[name])._only_reads():
            if holder._kind == "conv" and own.get("activation") is not None:
                raise ValueError(
                    f"quantize_model: {holder._name or 'the model'} has narrow groups, and so "
                    "cannot have an activation. Give it activation=None with per_layer"
                )
            if holder._kind == "conv" and _loses_options(own):
                losers.append(holder._name)
            options[name] = {key: each for key, each in own.items() if key not in _OF_CALLS}
            options[name]["inputs"] = "float"
    return losers


def _same_rows(table: nn.Module, other: nn.Module) -> bool:
    if not isinstance(table, QuantizedLinear) or not isinstance(other, QuantizedLinear):
        return False
    ours, theirs = table._settled().layer, other._settled().layer
    recipe = theirs._recipe
    parts: Any = zip(ours._on_host(), theirs._on_host(), strict=True)
    return (
        recipe.weights == ours._recipe.weights
        and all(each is None for each in (recipe.smoothing, recipe.rotation, recipe.permutation))
        and all(np.array_equal(*pair) for pair in parts)
    )


def with_tables_shared(
    modules: Iterable[nn.Module], replacements: Mapping[nn.Module, Module]
) -> dict[nn.Module, Module]:
    """A table gives way to a head or another table that was tied to it and got the same codes."""
    tables = [each.table for each in modules if isinstance(each, QuantizedEmbedding)]
    shared = dict(replacements)
    for table in (each for each in tables if each in shared):
        weight = table._parameters.get("weight")
        tied = [
            old for old in shared if weight is not None and old._parameters.get("weight") is weight
        ]
        for old in sorted(tied, key=tables.__contains__):
            if old is table or _same_rows(shared[table], shared[old]):
                shared[table] = shared[old]
                break
    return shared
