from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from clquant._ops import calibrate as device
from clquant._ops.quantize_results import Params
from clquant._runtime._call import Call
from clquant.reference._operator import Values, documented_as, float32, reference_of
from clquant.reference._quantize import choose_params, code_limits

__all__ = ["Calibrator", "smoothing_factors"]

# Min-max's scale is divided by each of these.
_SHRINKAGES = np.outer(2.0 ** np.arange(16), 1 + np.arange(64) / 64).astype(np.float32).ravel()
_HALF = np.float32(0.5)
_NEGLIGIBLE = np.float32(2.0**-64)  # stands for a weight column of zeros


def _finite(values: Any, what: str) -> Values:
    with np.errstate(over="ignore"):
        floats = float32(values)
    if not np.isfinite(floats).all():
        raise ValueError(f"{what} must be finite in float32, but holds a NaN or an infinity")
    return floats


class _Half(NamedTuple):
    """What a channel has seen of one sign."""

    counts: Values
    amax: np.float32


class _Bins(NamedTuple):
    """Each bin's count, and its least and greatest magnitude."""

    counts: Values
    bottoms: Values
    tops: Values


def _filled_bins(counts: Values, amax: Any, octaves: int = 256) -> _Bins:
    """Those of one sign, from the amax down."""
    bins = np.flatnonzero(counts)[::-1].astype(np.uint32)
    bins = bins[bins[:1] - bins < 128 * octaves]
    tops = np.minimum((bins * 65536 + 65535).view(np.float32), amax)
    return _Bins(counts[bins], (bins * 65536).view(np.float32), tops)


def _bound(counts: Values, amax: Any, clippable: int) -> Any:
    filled, _, tops = _filled_bins(counts, amax)
    return tops[np.cumsum(filled) > clippable].max(initial=0)


class _Side:
    """The bins of one sign, as rows, measured in the steps of each candidate, as columns."""

    def __init__(self, counts: Values, amax: Any, widest: Any) -> None:
        filled, bottoms, tops = (each[:, None] for each in _filled_bins(counts, amax, octaves=33))
        self.counts = filled.astype(np.float32)
        self.starts, self.ends = bottoms / widest * _SHRINKAGES, tops / widest * _SHRINKAGES
        self.middles = (bottoms / widest + tops / widest) * _HALF * _SHRINKAGES

    def total(self, per_value: Values) -> Values:
        return sum(self.counts * per_value, np.zeros_like(_SHRINKAGES))

    def worth_of_a_code(self, codes: Values) -> Values:
        return self.total(np.maximum(self.middles - (codes + _HALF), 0))

    def error(self, codes: Values) -> Values:
        first, last = (np.rint(np.minimum(each, codes)) for each in (self.starts, self.ends))
        a, b = self.starts - first, self.ends - last
        across = ((last - first) / 4 + (b * b * b - a * a * a)) / (self.ends - self.starts)
        return self.total(np.where(first == last, a * a + a * b + b * b, across))


def _search(below: _Side, above: _Side, widest: Any, levels: int, symmetric: bool) -> Any:
    """The best scale, and how many codes it puts below zero."""
    codes = np.full_like(_SHRINKAGES, (levels + 1) // 2 if symmetric else 0)
    for bit in () if symmetric else reversed(range(levels.bit_length())):
        trial = codes + 2**bit
        better = below.worth_of_a_code(trial - 1) > above.worth_of_a_code(levels - trial)
        codes = np.where(better, trial, codes)
    errors = (below.error(codes) + above.error(levels - codes)) / (_SHRINKAGES * _SHRINKAGES)
    scales = widest / _SHRINKAGES
    best = np.argmin(errors[scales > 0])
    return scales[best], codes[best]


@documented_as(device.Calibrator)
class Calibrator(device.CalibratorBase):
    def _with(self, widening: Call, channels: int, size: int) -> device.Seen:
        x = _finite(widening.arguments["x"], f"{widening.label}: x")
        rows = (x if self._axis is None else np.moveaxis(x, self._axis, 0)).reshape(channels, -1)
        seen = np.hstack([rows, self._range.reshape(2, -1).T]) if self.count else rows
        bounds = np.stack([seen.min(axis=1, initial=0), seen.max(axis=1, initial=0)])
        bounds = bounds.reshape(widening.check().shape) + np.float32(0)  # no negative zero
        if not self._keeps_counts:
            return device.Seen(size, bounds)
        counts = np.array([np.bincount(row.view("u4") >> 16, None, 2**16) for row in rows])
        counts[:, [0, 2**15]] = 0
        earlier = self._counts if self.count else 0
        return device.Seen(size, bounds, counts.astype(np.uint64) + earlier)

    def _channels(self) -> Iterator[tuple[_Half, _Half]]:
        """Each channel's half below zero, and its half above."""
        for counts, (low, high) in zip(self._counts, self._range.reshape(2, -1).T, strict=True):
            yield _Half(counts[2**15 :], -low), _Half(counts[: 2**15], high)

    def _covering(self, bounds: Values, codes: dict[str, Any]) -> Params[np.ndarray]:
        return choose_params(bounds, axis=None if self._axis is None else 1, **codes)

    def _narrowed(self, clippable: int, symmetric: bool) -> Values:
        ranges = []
        for below, above in self._channels():
            if symmetric:
                low = high = _bound(
                    below.counts + above.counts, max(below.amax, above.amax), clippable
                )
            else:
                low, high = _bound(*below, clippable // 2), _bound(*above, clippable // 2)
            ranges.append((-low, high) if low or high else (-below.amax, above.amax))
        return np.array(ranges, np.float32).T.reshape(self._range.shape)

    def _least_error(self, codes: dict[str, Any]) -> Params[np.ndarray]:
        low, high = code_limits(codes["dtype"], codes["bits"])
        widest, _ = self._covering(self._range, codes)
        with np.errstate(all="ignore"):
            found = [
                _search(
                    _Side(*below, each), _Side(*above, each), each, high - low, codes["symmetric"]
                )
                for (below, above), each in zip(self._channels(), widest.ravel(), strict=True)
            ]
        scales, codes_below = np.array(found).T.reshape(2, *widest.shape)
        return Params(np.asarray(scales), np.asarray(codes_below + low).astype(codes["dtype"]))


def _power(base: Values, exponent: int) -> Values:
    """`base ** (exponent / 2**24)`, from square roots."""
    product = np.ones_like(base)
    for digit in f"{exponent:025b}":
        product, base = product * base if digit == "1" else product, np.sqrt(base)
    return product


@reference_of(device.smoothing_factors)
def smoothing_factors(x: Any, weight: Any, alpha: float) -> Any:
    inputs, weights = (
        np.abs(floats).max(axis=tuple(range(floats.ndim - 1)), initial=0)
        for floats in (
            _finite(x, "smoothing_factors: x"),
            _finite(weight, "smoothing_factors: weight"),
        )
    )
    weights = np.where(weights > 0, weights, _NEGLIGIBLE)
    exponent = int(np.float32(alpha) * 2**24)
    factors = _power(inputs, exponent) / _power(weights, 2**24 - exponent)
    normal = np.clip(factors, np.finfo(np.float32).smallest_normal, np.finfo(np.float32).max)
    return np.where(inputs > 0, normal, np.float32(1))
