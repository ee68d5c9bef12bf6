"""A layer's keywords, which are a short way to write its two formats. They are read only here."""

from __future__ import annotations

from typing import Any

from clquant._formats._elements import INTEGERS
from clquant._formats._format import Format, FormatLike, as_format
from clquant._runtime import _arguments


def _int16_inputs(*, static: bool) -> Format:
    """Only a layer's inputs can have this format, so no public call makes it."""
    narrow, wide = Format("int8", per_tensor=static), Format.__new__(Format)
    element = narrow.element._replace(
        name="int16", dtype="int16", held_as="int16", bits=16, low=-32768, high=32767
    )
    vars(wide).update(vars(narrow), name="int16", element=element, _given={})
    vars(wide)["_core_arguments"] = wide._encoding("x")
    return wide


def _checked_group_size(group_size: object, per_tensor: bool, label: str) -> int:
    size = _arguments.whole_number(group_size, f"{label}: group_size")
    if size < 1:
        raise ValueError(
            f"{label}: group_size must be 1 or more, not {size}. None gives one scale per output"
        )
    if per_tensor:
        raise ValueError(f"{label}: per_tensor leaves no groups. Leave out it or group_size")
    return size


def _format_of(value: FormatLike, what: str, others: str) -> Format:
    if isinstance(value, Format):
        return value
    try:
        return Format(value)
    except (TypeError, ValueError) as error:
        reason = str(error).removeprefix("Format: ")
        raise ValueError(
            f'{what} must be {others}one of "int2" to "int8" or "uint2" to "uint8", or another '
            f"format, not {value!r:.60}: {reason}"
        ) from None


def with_fields(format: Format, label: str, **fields: Any) -> Format:
    try:
        return Format(format, **fields) if fields else format
    except ValueError as error:
        raise ValueError(f"{label}: {str(error).removeprefix('Format: ')}") from None


def weight_format(
    label: str, weights: FormatLike, group_size: object, *, symmetric: bool, per_tensor: bool
) -> Format:
    """A keyword that has its default leaves a name's own field as it is."""
    format = _format_of(weights, f"{label}: weights", "")
    fields: dict[str, Any] = {} if symmetric else {"symmetric": False}
    if per_tensor:
        fields["per_tensor"] = True
    if group_size is not None:
        fields["group_size"] = _checked_group_size(group_size, per_tensor, label)
    if fields and isinstance(weights, Format):
        name = next(iter(fields))
        raise ValueError(
            f"{label}: weights is a Format, which has its own {name}. Leave out {name}, or pass "
            f"clq.Format(weights, {name}={fields[name]})"
        )
    return with_fields(format, label, **fields)


def input_format(label: str, inputs: FormatLike, *, static: bool) -> Format | None:
    """None for floats that stay as they are."""
    if isinstance(inputs, str) and inputs == "float":
        if static:
            raise ValueError(
                f'{label}: input_scale quantizes the inputs, but inputs="float" leaves them as '
                "they are. Leave out one of the two"
            )
        return None
    if isinstance(inputs, str) and inputs == "int16":
        return _int16_inputs(static=static)
    others = '"float" for inputs of any float type that stay as they are, "int16", '
    format = _format_of(inputs, f"{label}: inputs", others)._for_inputs()
    if not static or format._two_level:
        return format
    if format.group_size is not None or not format.symmetric:
        raise ValueError(
            f"{label}: input_scale is one symmetric scale for all of x, which {format!r} does not "
            'have. Leave it out, or name an element such as "float8_e4m3fn", or "nvfp4"'
        )
    return with_fields(format, label, per_tensor=True)


def has_keywords(weights: Format) -> bool:
    """Whether release 0.1.0's keywords can write this format of a weight."""
    name = weights.element.name
    fields = {each: getattr(weights, each) for each in ("group_size", "symmetric", "per_tensor")}
    return name in INTEGERS and weights == Format(name, **fields)


def input_name(inputs: Format | None, *, static: bool) -> str | None:
    """The same for inputs: release 0.1.0's name, or None if it has none."""
    if inputs is None:
        return "float"
    usual = as_format("int8", "inputs")
    return "int8" if inputs == (Format(usual, per_tensor=True) if static else usual) else None


def short_name(format: Format) -> str:
    return format.name if format.name != "table" and not format._given else repr(format)
