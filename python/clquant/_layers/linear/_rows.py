"""Rows of a layer's weight, decoded from where it lies packed, as an embedding looks them up."""

from __future__ import annotations

from typing import Any

from clquant._layers.linear._weights import DeviceWeight
from clquant._runtime._call import Call

_PARTS = ("scales", "zero_points", "offsets", "weight_table")


def rows_call(weight: DeviceWeight, indexes: Any, dtype: str, **others: Any) -> Call:
    """It gives `encoded.decode(dtype)[indexes]`, in the order of the codes' columns."""
    recipe, format = weight.recipe, weight.recipe.weights
    arguments: dict[str, Any] = {name: weight.views.get(name) for name in _PARTS}
    arguments |= {"indexes": indexes, "weights": weight.arguments["weights"], "dtype": dtype}
    arguments |= format._options("weight") | {"weight_match": format.match}
    if recipe.is_plain:
        arguments["weight_element"] = "int8"
    if recipe.packs_scales:
        arguments["weight_scale_dtype"] = format.scale_dtype
    if format.element.kind == "integer":
        arguments["fraction_bits"] = format.element.mantissa_bits
    return Call("weight_rows", arguments | {"global_scale": weight.global_scale} | others, "Linear")
