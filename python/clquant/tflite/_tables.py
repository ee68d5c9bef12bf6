"""EXP, LOG, RSQRT and SQRT on codes. Each is a table of what LiteRT gives for every code."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from clquant import nn
from clquant._models._graph import Node, Tensor, require_types
from clquant._models._steps import Step, as_images
from clquant.nn import _libm
from clquant.nn._codes import Coding
from clquant.nn._fixed_point import saturated, scaled, times
from clquant.nn._int16_tables import interpolated
from clquant.nn._tables import nearest
from clquant.tflite._steps import SATURATING, Kernels, Prepare

_F = np.float32


def _inverse_roots(values: Any) -> Any:
    """2**20 / sqrt(value), from five of Newton's steps with 28 bits of fraction."""
    pairs = (29 - np.frexp(values)[1].astype(np.int64)) // 2
    half, root = (values << 2 * pairs) >> 2, np.full_like(values, 1 << 28)
    for _ in range(5):
        cube = saturated(times(times(root, root), root) << 6, 32)
        root = saturated((times(3 << 27, root) - times(half, cube)) << 3, 32)
    root = times(root, round(2**31 / 2**0.5))
    return np.where(values > 1, times(root, 1 << 9 + pairs), 1 << 20)


def _on_floats(name: str, output: Tensor, floats: Any) -> Any:
    """Outside its domain, a function gives the output's greatest or least value."""
    if name == "EXP":
        return _libm.apply("expf", floats)
    limits = np.iinfo(output.dtype)
    if name == "LOG":
        least = _F(limits.min - output.zero_point) * output.scale
        return np.where(floats > 0, _libm.apply("logf", floats), least)
    return np.where(floats > 0, 1 / np.sqrt(floats), _F(limits.max) * output.scale)


def _steps(name: str, x: Tensor, output: Tensor, centred: Any) -> Any:
    floats = centred.astype(_F) * x.scale
    if name == "SQRT":
        return np.trunc(np.sqrt(np.maximum(floats, 0)) / output.scale)
    if x.dtype == np.int16:
        codings = (Coding("int16", each.scale, each.zero_point) for each in (x, output))
        return interpolated(partial(_on_floats, name, output), *codings)
    if name == "RSQRT":
        roots = _inverse_roots(np.maximum(centred, 1))
        steps = scaled(roots, min(2**-20 / (math.sqrt(x.scale) * float(output.scale)), SATURATING))
        return np.where(centred > 0, steps, 256)
    return nearest(_on_floats(name, output, floats) * (1 / output.scale))


def _by_table(node: Node, kernels: Kernels) -> Step:
    x, output = node.input(), node.output
    require_types([x, output], "int8", "int16")
    if x.dtype == np.int16 and (x.zero_point or output.zero_point):
        raise ValueError("its int16 codes have a zero point, which must be 0")
    limits = np.iinfo(x.dtype)
    with np.errstate(all="ignore"):
        steps = _steps(node.name, x, output, np.arange(limits.min, limits.max + 1) - x.zero_point)
    table = np.clip(np.nan_to_num(steps) + output.zero_point, limits.min, limits.max).astype(
        x.dtype
    )
    return Step([x], as_images(partial(nn.lookup, table=table), bool(x.shape)))


OPERATORS: dict[str, Prepare] = dict.fromkeys(("EXP", "LOG", "RSQRT", "SQRT"), _by_table)
