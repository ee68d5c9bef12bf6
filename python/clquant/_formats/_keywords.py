"""A layer's keywords, which are a short way to write its two formats. They are read only here."""

from __future__ import annotations

from clquant._formats._elements import INTEGERS
from clquant._formats._format import Format
from clquant._runtime import _arguments


def _checked_group_size(group_size: object, per_tensor: bool, label: str) -> int | None:
    if group_size is None:
        return None
    size = _arguments.whole_number(group_size, f"{label}: group_size")
    if size < 1:
        raise ValueError(
            f"{label}: group_size must be 1 or more, not {size}. None gives one scale per output"
        )
    if per_tensor:
        raise ValueError(f"{label}: per_tensor leaves no groups. Leave out it or group_size")
    return size


def weight_format(
    label: str, weights: object, group_size: object, *, symmetric: bool, per_tensor: bool
) -> Format:
    if not isinstance(weights, str) or weights not in INTEGERS:
        raise ValueError(
            f'{label}: weights must be one of "int2" to "int8" or "uint2" to "uint8", '
            f"not {weights!r:.60}"
        )
    size = _checked_group_size(group_size, per_tensor, label)
    return Format(weights, group_size=size, symmetric=bool(symmetric), per_tensor=bool(per_tensor))


def input_format(label: str, inputs: object, *, static: bool) -> Format | None:
    """None for floats that stay as they are."""
    if not isinstance(inputs, str) or inputs not in ("int8", "float"):
        raise ValueError(
            f'{label}: inputs must be "int8", or "float" for inputs of any float type that stay '
            f"as they are, not {inputs!r:.60}"
        )
    if inputs == "float":
        if static:
            raise ValueError(
                f'{label}: input_scale quantizes the inputs, but inputs="float" leaves them as '
                "they are. Leave out one of the two"
            )
        return None
    return Format(inputs, per_tensor=static)


def input_name(inputs: Format | None) -> str:
    return "float" if inputs is None else inputs.element.name
