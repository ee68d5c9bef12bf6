"""A format in the words of compressed-tensors' config, both ways."""

from __future__ import annotations

from typing import Any

import clquant as clq
from clquant._base._dtypes import E8M0
from clquant._formats._elements import INTEGERS
from clquant.checkpoints._scheme import E4M3
from clquant.checkpoints._settings import Settings

LIBRARY = "compressed-tensors"
_FLOATS = {8: E4M3, 6: "float6_e2m3fn", 4: "float4_e2m1fn"}
_MX = {8: "mxfp8", 6: "mxfp6_e2m3", 4: "mxfp4"}


def _sharing(settings: Settings, strategies: tuple[str, ...]) -> dict[str, Any]:
    size = settings.values.get("group_size")
    usual = "tensor" if size is None else "channel" if size == -1 else "group"
    strategy = settings.choice("strategy", strategies, usual)
    if strategy == "block":
        rows, columns = settings.pair("block_structure")
        return {"group_rows": rows, "group_size": columns}
    if strategy in ("group", "tensor_group"):
        return {"group_size": settings.size("group_size")}
    return {"per_tensor": strategy == "tensor"}


def _format(settings: Settings, strategies: tuple[str, ...], *, has_powers: bool) -> clq.Format:
    fields = _sharing(settings, strategies)
    is_float = settings.choice("type", ("int", "float"), "int") == "float"
    bits = settings.choice("num_bits", _FLOATS if is_float else range(2, 9), 8)
    if settings.values.get("strategy") == "tensor_group":
        if (is_float, bits) != (True, 4):
            settings.refuse("strategy", "clquant reads that only for floats of 4 bits")
        return clq.Format("nvfp4", match=LIBRARY, **fields)
    if not is_float:
        return clq.Format(f"int{bits}", symmetric=settings.flag("symmetric", True), **fields)
    settings.choice("symmetric", (True,), True)
    return clq.Format((_MX if has_powers else _FLOATS)[bits], **fields)


def weight_format(settings: Settings, *, has_powers: bool) -> clq.Format:
    strategies = ("tensor", "channel", "group", "tensor_group", "block")
    return _format(settings, strategies, has_powers=has_powers)


def input_format(settings: Settings, *, is_static: bool) -> clq.Format:
    """int8 by token keeps clquant's scale, amax / 127, which its fastest kernels take."""
    if is_static:
        symmetric = Settings(settings.values | {"symmetric": True}, settings.where)
        return _format(symmetric, ("tensor",), has_powers=False)
    has_powers = "uint8" in str(settings.values.get("scale_dtype"))
    format = _format(settings, ("tensor", "token", "group", "tensor_group"), has_powers=has_powers)
    is_full_range = format.element.kind == "integer" and format.symmetric
    if has_powers or (is_full_range and format != clq.Format("int8")):
        return clq.Format(format, match=LIBRARY)
    return format


def _strategy(format: clq.Format, by_row: str) -> dict[str, Any]:
    if format.group_rows > 1:
        return {"strategy": "block", "block_structure": [format.group_rows, format.group_size]}
    if format.group_size:
        strategy = "tensor_group" if format._two_level else "group"
        return {"strategy": strategy, "group_size": format.group_size}
    return {"strategy": "tensor" if format.per_tensor else by_row}


def settings_of(format: clq.Format, side: str) -> dict[str, Any]:
    """`side` is "weights" or "inputs". The ValueError says what compressed-tensors lacks."""
    element = format.element
    is_integer = element.name in INTEGERS
    if not is_integer and element.name not in _FLOATS.values():
        raise ValueError(f"{side} of {format.name}")
    if format.offset == "float":
        raise ValueError(f"{side} with float offsets")
    if format.group_rows > 1 and not format.group_size:
        raise ValueError(f"{side} in blocks of whole rows")
    settings = {"num_bits": element.bits, "type": "int" if is_integer else "float"}
    settings |= {"symmetric": format.symmetric, "dynamic": False}
    settings |= _strategy(format, "channel" if side == "weights" else "token")
    blocks = format.group_rows, format.group_size
    if format._two_level and blocks == (1, 16):
        return settings | {"scale_dtype": f"torch.{E4M3}"}
    if not is_integer and format.scale_dtype == E8M0 and blocks == (1, 32):
        return settings | {"scale_dtype": "torch.uint8"}
    if not is_integer and element.bits < 8:
        raise ValueError(f"{side} of {format!r}. Floats of under 8 bits must be MX or NVFP4")
    if side == "inputs" and (format.scale_rule or format.scale_dtype == E4M3):
        raise ValueError(f"inputs with the scales of {format!r}")
    return settings
