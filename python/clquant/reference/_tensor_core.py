"""The sums of float products. Values are float64, in which every step here is exact."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from clquant.reference._operator import Values

NONE = -10000  # the exponent of a zero


class Lines(NamedTuple):
    """An operand's elements, and the block scale of each. K is the last axis."""

    values: Values
    scales: Values

    def cut(self, start: int, length: int) -> Lines:
        return Lines(*(each[..., start : start + length] for each in self))

    def padded(self, depth: int) -> Lines:
        padding = [(0, 0)] * (self.values.ndim - 1) + [(0, -self.values.shape[-1] % depth)]
        return Lines(*(np.pad(each, padding) for each in self))


def _exponents(x: Values, least: int) -> Values:
    return np.where(np.isfinite(x) & (x != 0), np.maximum(np.frexp(x)[1] - 1, least), NONE)


def _to_grid(x: Values, exponent: Values, how: Callable[[Values], Values]) -> Values:
    exponent = np.maximum(exponent, -900)
    return np.asarray(np.ldexp(how(np.ldexp(x, -exponent)), exponent))


def _rounded(x: Values, bits: int, how: Callable[[Values], Values]) -> Values:
    kept = _to_grid(x, _exponents(x, -126) - bits, how)
    return np.where(np.abs(kept) >= 2.0**128, kept * np.inf, kept)


def _aligned_sum(terms: Values, top: Values, bits: int) -> Values:
    return np.asarray(_to_grid(terms, top[..., None] - bits, np.trunc).sum(-1) + 0.0)


def _step(terms: Values, exponents: Values, c: Values, rule: Any) -> Values:
    top = np.maximum(np.maximum(exponents.max(-1), _exponents(c, -126)), rule.floor)
    total = _aligned_sum(np.concatenate([terms, c[..., None]], -1), top, rule.fraction_bits)
    return _rounded(total, rule.result_bits, np.rint if rule.to_nearest else np.trunc) + 0.0


def _products(a: Lines, b: Lines, rule: Any) -> tuple[Values, Values]:
    exponents = _exponents(a.values, rule.a_exponent) + _exponents(b.values, rule.b_exponent)
    return a.values * b.values, exponents


def _aligned(a: Lines, b: Lines, c: Values, rule: Any) -> Values:
    return _step(*_products(a, b, rule), c, rule)


def _aligned_mx(a: Lines, b: Lines, c: Values, rule: Any) -> Values:
    (terms, exponents), scales = _products(a, b, rule), a.scales * b.scales
    return _step(terms * scales, exponents + _exponents(scales, NONE), c, rule)


def _widened_fp8(a: Lines, b: Lines, c: Values, rule: Any) -> Values:
    (terms, exponents), total = _products(a, b, rule), np.zeros_like(c)
    for half in (np.arange(32) % 4 < 2, np.arange(32) % 4 >= 2):
        total = _step(terms[..., half], exponents[..., half], total, rule)
    return (total.astype(np.float32) + c.astype(np.float32)).astype(np.float64)


def _blocks_of_fp4(a: Lines, b: Lines, c: Values, rule: Any) -> Values:
    products = (a.values * b.values).reshape(*c.shape, 4, 16)
    left, right = (Lines(x.scales[..., ::16], x.scales) for x in (a, b))
    scales, exponents = _products(left, right, rule)
    return _step(products.sum(-1) * scales, np.where(products.any(-1), exponents, NONE), c, rule)


def _cdna3(a: Lines, b: Lines, c: Values, rule: Any) -> Values:
    terms, exponents = _products(a, b, rule)
    terms = np.where(np.abs(terms) >= 2.0**128, terms * np.inf, terms)
    top, parts = exponents.max(-1), 2 if rule.sums == "cdna3_fp8" else 1
    total = np.zeros_like(c)
    for first in range(parts):
        own = _aligned_sum(terms[..., first::parts], exponents[..., first::parts].max(-1), 24)
        total = total + _to_grid(own, top - 24, np.floor)
    of_c = np.maximum(_exponents(c, -126), -126)
    top = np.maximum(top, of_c)
    if parts == 2:
        c = np.where(np.isfinite(c) & (of_c < top - 25), 0, c)
    total = _to_grid(total, top - 32, np.floor) + _to_grid(c, top - 24, np.floor) + 0.0
    return _rounded(_rounded(total, 31, np.floor), 23, np.rint)


def _once(nearest: Values, rest: Values) -> Values:
    """`nearest + rest` in float32. Rounding to odd first keeps it from being rounded twice."""
    nearest = np.asarray(nearest)
    moves = np.isfinite(rest) & (rest != 0) & (nearest.view(np.int64) % 2 == 0)
    return np.where(moves, np.nextafter(nearest, rest * np.inf), nearest).astype(np.float32)


def _fma(a: Values, b: Values, c: Values) -> Values:
    product = a * b
    total = product + c
    part = total - product
    return _once(total, (product - (total - part)) + (c - part)).astype(np.float64)


def _exact(a: Lines, b: Lines, c: Values, rule: Any) -> Values:
    terms = np.concatenate([a.values * b.values, c[..., None]], -1)
    nearest, rest = np.array(terms.sum(-1) + 0.0), np.zeros(c.shape)
    if c.any() or terms.shape[-1] << (rule.a_width + rule.b_width) > 2**53:
        for place in map(tuple, np.argwhere(np.isfinite(nearest))):
            listed = terms[place].tolist()
            nearest[place] = math.fsum(listed) + 0.0
            rest[place] = math.fsum([*listed, -nearest[place]])
    return _once(nearest, rest).astype(np.float64)


# Each kind's step, and how many times `terms` it takes.
_STEPS = {
    "aligned": (_aligned, 1),
    "aligned_mx": (_aligned_mx, 1),
    "widened_fp8": (_widened_fp8, 2),
    "blocks_of_fp4": (_blocks_of_fp4, 1),
    "cdna3": (_cdna3, 1),
    "cdna3_fp8": (_cdna3, 2),
}


def _run(a: Lines, b: Lines, c: Values, rule: Any) -> Values:
    if rule.sums == "exact":
        return _exact(a, b, c, rule)
    step, depth = _STEPS[rule.sums][0], _STEPS[rule.sums][1] * rule.terms
    a, b = a.padded(depth), b.padded(depth)
    for k in range(0, a.values.shape[-1], depth):
        c = step(a.cut(k, depth), b.cut(k, depth), c, rule)
    return c


def ruled_sums(a: Lines, b: Lines, initial: Values, options: dict[str, Any]) -> Values:
    """Without K, `a` and `b` broadcast to `initial`."""
    rule, depth, total = SimpleNamespace(**options), a.values.shape[-1], initial
    if not rule.interval:
        return _run(a, b, total, rule) if depth else total
    for k in range(0, depth, rule.interval):
        sums = _run(a.cut(k, rule.interval), b.cut(k, rule.interval), np.zeros_like(total), rule)
        scales = (a.scales[..., k] * b.scales[..., k]).astype(np.float32).astype(np.float64)
        are_applied = rule.sums in ("aligned_mx", "blocks_of_fp4")
        total = _fma(sums, np.ones_like(scales) if are_applied else scales, total)
    return total
