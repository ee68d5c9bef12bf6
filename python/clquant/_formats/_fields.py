"""The named formats, and the checks that turn a name and keywords into a format's fields."""

from __future__ import annotations

import difflib
from typing import Any, NoReturn

import numpy as np

from clquant._base import _dtypes
from clquant._formats._elements import ELEMENTS, INTEGERS, Element, table_of
from clquant._runtime import _arguments

SCALE_RULES = ("floor", "ceil", "even", "rceil")
NVFP4_LIBRARIES = ("torchao", "compressed-tensors", "modelopt")
ROUNDINGS = ("half_even", "half_away", "half_up", "floor", "truncate", "stochastic")
_E4M3 = "float8_e4m3fn"
_SCALE_TYPES = (*_dtypes.FLOATS, _E4M3, _dtypes.E8M0)

_NF4_BELOW = (-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036)
_NF4_ABOVE = (0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1)
_MX = {"group_size": 32, "scale_dtype": _dtypes.E8M0}
NAMED: dict[str, tuple[Element, dict[str, Any]]] = {
    "mxfp8": (ELEMENTS[_E4M3], _MX),
    "mxfp8_e5m2": (ELEMENTS["float8_e5m2"], _MX),
    "mxfp6_e2m3": (ELEMENTS["float6_e2m3fn"], _MX),
    "mxfp6_e3m2": (ELEMENTS["float6_e3m2fn"], _MX),
    "mxfp4": (ELEMENTS["float4_e2m1fn"], _MX),
    "mxint8": (ELEMENTS["mxint8"], _MX),
    "nvfp4": (ELEMENTS["float4_e2m1fn"], {"group_size": 16, "scale_dtype": _E4M3}),
    "nf4": (table_of((*_NF4_BELOW, 0, *_NF4_ABOVE), "nf4"), {"group_size": 64}),
    "fp8_block": (ELEMENTS[_E4M3], {"group_size": 128, "group_rows": 128}),
}
_DEFAULTS: dict[str, Any] = {
    "group_size": None,
    "group_rows": 1,
    "per_tensor": False,
    "symmetric": True,
    "offset": None,
    "full_range": False,
    "scale_dtype": "float32",
    "scale_rule": None,
    "match": None,
    "rounding": "half_even",
    "seed": None,
}
# Giving the first of these does away with the others, where they come from a name or a format.
_DISPLACED = {
    "per_tensor": ("group_size", "group_rows"),
    "group_size": ("per_tensor",),
    "symmetric": ("offset",),
    "rounding": ("seed",),
}


def _refuse(message: str) -> NoReturn:
    raise ValueError(f"Format: {message}")


def _listed(words: Any) -> str:
    *others, last = map(repr, words)
    return f"{', '.join(others)} or {last}" if others else last


def word(value: Any, choices: tuple[Any, ...], what: str) -> Any:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{what} must be {_listed(choices)}, not {value!r:.60}")
    return value and str(value)


def checked_seed(rounding: str, seed: Any, label: str) -> int | None:
    """Checks the rounding too."""
    word(rounding, ROUNDINGS, f"{label}: rounding")
    if (rounding == "stochastic") != (seed is not None):
        raise ValueError(
            f'{label}: rounding="stochastic" needs a seed, and no other rounding takes one'
        )
    if (
        seed is not None
        and not 0 <= (seed := _arguments.whole_number(seed, f"{label}: seed")) < 2**63
    ):
        raise ValueError(f"{label}: seed must be from 0 to 2**63 - 1, not {seed}")
    return None if seed is None else int(seed)


def _start(source: Any) -> tuple[str, Element, dict[str, Any]]:
    if isinstance(source, np.dtype) or (
        isinstance(source, type) and issubclass(source, np.generic)
    ):
        source = np.dtype(source).name
    if not isinstance(source, str):
        return "table", table_of(source, "Format: a format that is no name is a table, which"), {}
    if source in NAMED:
        return str(source), *NAMED[source]
    if source == _dtypes.E8M0:
        _refuse(f"{source} has no sign and no zero, so it serves only as a scale_dtype, or in cast")
    if source not in ELEMENTS:
        near = difflib.get_close_matches(source.lower(), [*NAMED, *ELEMENTS], 1)
        _refuse(
            f"{source!r:.60} is no format.{f' Did you mean {near[0]!r}?' if near else ''} "
            f"Name one of {_listed(NAMED)}; an integer from 'int2' to 'uint8'; a small float such "
            f"as {_E4M3!r}, or 'e3m4' with 8 bits at most; or give a table of values"
        )
    return str(source), ELEMENTS[source], {}


def overridden(own: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    changed = (name for name in _DISPLACED if given.get(name) and given[name] != own.get(name))
    displaced = {each for name in changed for each in _DISPLACED[name]}
    return {name: value for name, value in own.items() if name not in displaced} | given


def _plain(name: str, value: Any) -> Any:
    """A keyword's value as plain data."""
    what = f"Format: {name}"
    if name not in _DEFAULTS:
        raise TypeError(f"Format: {name!r} is no field. The fields are {_listed(_DEFAULTS)}")
    if isinstance(_DEFAULTS[name], bool):
        if not isinstance(value, bool | np.bool_ | int):
            raise TypeError(f"{what} must be True or False, not {value!r:.60}")
        return bool(value)
    if name == "scale_dtype":
        return _dtypes.one_of(value, _SCALE_TYPES, what)
    if name == "group_rows" or (name in ("group_size", "seed") and value is not None):
        number = _arguments.whole_number(value, what)
        if name != "seed" and number < 1:
            _refuse(f"{name} must be 1 or more, not {number}")
        return number
    return value


def _check_integers(element: Element, fields: dict[str, Any], given: dict[str, Any]) -> None:
    offset = word(fields["offset"], (None, "zero_point", "float"), "Format: offset")
    if not fields.pop("symmetric"):
        offset = fields["offset"] = offset or "zero_point"
    elif offset and "symmetric" in given:
        _refuse(f"a symmetric format has no offset. Leave out symmetric or offset={offset!r}")
    if not offset and not fields["full_range"]:
        return
    field = "full_range" if fields["full_range"] else "a zero point or an offset"
    if (
        element.name not in INTEGERS
        or fields["scale_rule"]
        or fields["scale_dtype"] == _dtypes.E8M0
    ):
        _refuse(f"{field} is for integers, 'int2' to 'uint8', whose scales are not powers of two")
    if offset and fields["full_range"]:
        _refuse("full_range is for symmetric formats. Others use the full range already")
    if offset == "float" and element.low < 0:
        _refuse(f"offset='float' is for unsigned codes. Use 'uint{element.bits}'")


def _check_scales(
    name: str, element: Element, fields: dict[str, Any], given: dict[str, Any]
) -> None:
    rule = word(fields["scale_rule"], (None, *SCALE_RULES), "Format: scale_rule")
    dtype = fields["scale_dtype"]
    libraries: tuple[str | None, ...] = (None,)
    if name == "nvfp4":
        if rule or dtype != _E4M3 or fields["per_tensor"]:
            _refuse("nvfp4's blocks have E4M3 scales. For other scales start from 'float4_e2m1fn'")
        libraries = NVFP4_LIBRARIES
    elif dtype == _dtypes.E8M0:
        libraries = (None, *NVFP4_LIBRARIES[:2])
    elif name == "nf4" and not rule:
        libraries = ("bitsandbytes",)
    elif dtype == "float32" and not (rule or fields["offset"] or element.table or name == "mxint8"):
        libraries = (None, "compressed-tensors")
    if fields["match"] and libraries == (None,):
        _refuse("match is for nvfp4, MX, and symmetric formats with plain float32 scales")
    match = fields["match"] = word(fields["match"] or libraries[0], libraries, "Format: match")
    if dtype == _dtypes.E8M0:
        if match == "compressed-tensors" and rule not in (None, "even"):
            _refuse(f"compressed-tensors has its own form of 'even'. Leave out scale_rule={rule!r}")
        rule = fields["scale_rule"] = rule or ("even" if match == "compressed-tensors" else "floor")
    elif rule and dtype != "float32":
        _refuse(f"scale_rule needs a scale_dtype of {_dtypes.E8M0} or float32, not {dtype}")
    elif match == "compressed-tensors" and element.kind == "integer":
        if not given.get("full_range", True):
            _refuse("compressed-tensors' integers use the full range. Leave out full_range=False")
        fields["full_range"] = True
    if element.kind == "table" and rule == "even":
        _refuse("a table has no mantissa for scale_rule='even'. Use 'floor', 'ceil' or 'rceil'")


def resolved(source: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """All of `Format`'s attributes, but for the core's arguments."""
    name, element, own = _start(source)
    given = {field: _plain(field, value) for field, value in keywords.items()}
    fields = _DEFAULTS | overridden(own, given)
    if fields["per_tensor"] and (fields["group_size"] or fields["group_rows"] > 1):
        _refuse("per_tensor leaves no groups. Leave out it, or group_size and group_rows")
    _check_integers(element, fields, given)
    _check_scales(name, element, fields, given)
    checked_seed(fields["rounding"], fields["seed"], "Format")
    if element.kind == "table" and fields["rounding"] not in ("half_even", "stochastic"):
        _refuse("a table rounds to the nearest value, or with rounding='stochastic'")
    usual = _DEFAULTS | own
    kept = {
        field: given[field] for field in usual if given.get(field, usual[field]) != usual[field]
    }
    return fields | {
        "name": name,
        "element": element,
        "_two_level": name == "nvfp4",
        "_given": kept,
    }
