"""LiteRT's functions of int16 codes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from clquant.nn._int16_tables import power_of_two
from clquant.reference._lstm import _logistic, _tanh
from clquant.reference._operator import Values, float32, int64
from clquant.reference._quantize import rounded
from clquant.reference.nn._steps import scaled, ties_away, ties_up


def _int16(values: Any) -> Values:
    return int64(np.clip(values, -32768, 32767))


def looked_up(function: Callable[[Any], Any], x: Values, ends: Any, out_scale: Any) -> Any:
    """From a table of 512 straight pieces between the function's `ends`, in their type."""

    def at(places: Any) -> Any:
        return function(places) * (65536 / (out_scale * 32767 + out_scale * 32768))

    def whole(values: Any) -> Any:
        return rounded(values, "half_away").astype(ends.dtype)

    step = (ends[1] - ends[0]) / 512
    starts, stops = (ends[0] + np.arange(i, i + 512, dtype=ends.dtype) * step for i in (0, 1))
    errors = whole((at(stops) + whole(at(starts))) / 2) - whole(at(starts + step / 2))
    table = _int16(np.append(whole(at(starts)) - whole(errors / 2), whole(at(ends[1:]))))
    piece, within = np.divmod(x + 32768, 128)
    slope = (table[piece + 1] - table[piece] + 32768) % 65536 - 32768
    return (table[piece] + ties_up(slope * within, 7) + 32768) % 65536 - 32768


def _sampled_logistic(size: Values, bits: int) -> Any:
    """Of size / 2**bits / 24, with 16 + bits of fraction."""

    def exact(places: Any) -> Any:
        return 32768 * (1 + np.tanh(places / 48))

    knots = np.arange(255)
    table = np.append(
        np.rint((3 * exact(knots) - exact(knots + 1)) / 4 + exact(knots + 0.5) / 2), 65535
    )
    return int64(np.interp(size, np.arange(256) * 2**bits, table * 2**bits))


def squashed(name: str, x: Values, scale: Any, match: str) -> Any:
    doublings = (power_of_two(scale) or 0) + 12
    if doublings in ((0, 1) if name == "tanh" else (0,)):
        if match == "xnnpack":
            return _tanh(_int16(x * 2**doublings), 12) if name == "tanh" else _logistic(x)
        stretched = x * 3 * 2**doublings
    else:
        factor = float(scale) * 3 * 4096
        shift = next((bits for bits in range(31) if factor * 2**bits > 16383.5), 31)
        stretched = ties_up(x * min(int(factor * 2**shift), 2**31), shift)
    if name == "tanh":
        return np.sign(stretched) * ties_away(_sampled_logistic(abs(stretched), 8) - 2**23, 8)
    above = np.where(
        abs(stretched) < 255 * 512, ties_up(_sampled_logistic(abs(stretched), 9), 10), 32767
    )
    return np.where(stretched < 0, 32768 - above, above)


def shares(below: Values, scale: float, beta: float) -> Any:
    factor = min(float(float32(scale)) * float(float32(beta)) / (10 / 65535), 2.0**29)
    step = np.float64(2 / 65535)
    exponents = _int16(scaled(-below, factor) + 32767)
    powers = looked_up(np.exp, exponents, np.array([-65535, 0]) * (10 / 65535), step)
    fractions, bits = np.frexp(powers.sum(-1, keepdims=True))
    above_one = _int16(np.floor(fractions * 2**17 + 0.5) - 2**16 - 2**15)
    inverse = looked_up(lambda f: 1 / (1 + f), above_one, np.array([0.0, 1.0]), step)
    return np.clip(np.floor(powers * inverse / 2.0 ** (bits - 1) + 0.5), 0, 32767).astype(np.int16)
