"""GGUF's block types, as the codes and scales of a layer.

Each function takes `[blocks, bytes]`. A scale that the file stores as a product of a float16 and a
small integer is multiplied out, which is exact in float32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clquant._base import _extras
from clquant.checkpoints._bits import spread

Bytes: TypeAlias = NDArray[Any]  # of uint8
_IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_IQ1 = (-1.125, -0.875, -0.125, 0.125, 0.875, 1.125)


class Blocks(NamedTuple):
    """The arrays have a row for each block. Their widths give the group's size."""

    weights: str | tuple[float, ...]
    codes: NDArray[Any]
    scales: NDArray[Any]
    offsets: NDArray[np.float32] | None = None
    zero_points: int | None = None
    global_scale: float | None = None


def _fields(blocks: Bytes, *sizes: int) -> list[Bytes]:
    """The last field, which is the rest, needs no size."""
    return np.split(blocks, np.cumsum(sizes), axis=1)


def _words(data: Bytes, dtype: str) -> NDArray[Any]:
    return np.ascontiguousarray(data).view(dtype)


def _half(data: Bytes) -> NDArray[np.float32]:
    return _words(data, "<f2").astype(np.float32)


def _q8_0(blocks: Bytes) -> Blocks:
    scale, codes = _fields(blocks, 2)
    return Blocks("int8", codes.view(np.int8), _half(scale))


def _q4_0(blocks: Bytes) -> Blocks:
    scale, codes = _fields(blocks, 2)
    return Blocks("uint4", spread(codes, 4, 16), _half(scale))


def _q4_1(blocks: Bytes) -> Blocks:
    scale, offset, codes = _fields(blocks, 2, 2)
    return Blocks("uint4", spread(codes, 4, 16), _half(scale), _half(offset))


def _q5_0(blocks: Bytes) -> Blocks:
    scale, high, low = _fields(blocks, 2, 4)
    return Blocks("uint5", spread(low, 4, 16) | spread(high, 1) << 4, _half(scale))


def _q5_1(blocks: Bytes) -> Blocks:
    scale, offset, high, low = _fields(blocks, 2, 2, 4)
    return Blocks("uint5", spread(low, 4, 16) | spread(high, 1) << 4, _half(scale), _half(offset))


def _q1_0(blocks: Bytes) -> Blocks:
    scale, signs = _fields(blocks, 2)
    return Blocks("int2", 2 * spread(signs, 1).view(np.int8) - 1, _half(scale))


def _q2_k(blocks: Bytes) -> Blocks:
    factors, codes, scale, least = _fields(blocks, 16, 64, 2)
    scales, offsets = _half(scale) * (factors & 15), -_half(least) * (factors >> 4)
    return Blocks("uint2", spread(codes, 2, 32), scales, offsets)


def _less_32(low: Bytes, high: Bytes) -> NDArray[np.int8]:
    return np.asarray((low | high << 4).view(np.int8) - np.int8(32))


def _q3_k(blocks: Bytes) -> Blocks:
    high, low, nibbles, tops, scale = _fields(blocks, 32, 64, 8, 4)
    scales = _half(scale) * _less_32(spread(nibbles, 4, 8), spread(tops, 2, 4))
    return Blocks("uint3", spread(low, 2, 32) | spread(high, 1, 32) << 2, scales)


def _with_k_scales(weights: str, codes: Bytes, head: Bytes) -> Blocks:
    """Eight scales and eight offsets of 6 bits. The last four of each are in two pieces."""
    scale, least, factors, minimums, nibbles = _fields(head, 2, 2, 4, 4)
    factors = np.hstack([factors & 63, nibbles & 15 | factors >> 6 << 4])
    minimums = np.hstack([minimums & 63, nibbles >> 4 | minimums >> 6 << 4])
    return Blocks(weights, codes, _half(scale) * factors, -_half(least) * minimums)


def _q4_k(blocks: Bytes) -> Blocks:
    head, codes = _fields(blocks, 16)
    return _with_k_scales("uint4", spread(codes, 4, 32), head)


def _q5_k(blocks: Bytes) -> Blocks:
    head, high, low = _fields(blocks, 16, 32)
    return _with_k_scales("uint5", spread(low, 4, 32) | spread(high, 1, 32) << 4, head)


def _q6_k(blocks: Bytes) -> Blocks:
    low, high, factors, scale = _fields(blocks, 128, 64, 16)
    codes = spread(low, 4, 64) | spread(high, 2, 32) << 4
    return Blocks("uint6", codes, _half(scale) * factors.view(np.int8))


def _trits(data: Bytes, count: int) -> Bytes:
    """A byte is a fraction of 256 whose digits in base 3 are the codes."""
    digits = [(data * np.uint8(3**i)).astype(np.uint16) * 3 >> 8 for i in range(count)]
    return np.hstack(digits).astype(np.uint8)


def _tq1_0(blocks: Bytes) -> Blocks:
    first, second, last, scale = _fields(blocks, 32, 16, 4)
    codes = np.hstack([_trits(first, 5), _trits(second, 5), _trits(last, 4)])
    return Blocks("uint2", codes, _half(scale), zero_points=1)


def _tq2_0(blocks: Bytes) -> Blocks:
    codes, scale = _fields(blocks, 64)
    return Blocks("uint2", spread(codes, 2, 32), _half(scale), zero_points=1)


def _mxfp4(blocks: Bytes) -> Blocks:
    scale, codes = _fields(blocks, 1)
    return Blocks("mxfp4", spread(codes, 4, 16), scale)


def _nvfp4(blocks: Bytes) -> Blocks:
    """The scales have no sign, and their code for NaN means 0."""
    scales, codes = _fields(blocks, 4)
    scales = np.where(scales == 0x7F, np.uint8(0), scales & 0x7F)
    return Blocks("nvfp4", spread(codes, 4, 8), scales, global_scale=1.0)


def _iq4_nl(blocks: Bytes) -> Blocks:
    return _q4_0(blocks)._replace(weights=_IQ4)


def _iq4_xs(blocks: Bytes) -> Blocks:
    scale, tops, nibbles, codes = _fields(blocks, 2, 2, 4)
    scales = _half(scale) * _less_32(spread(nibbles, 4), spread(tops, 2))
    return Blocks(_IQ4, spread(codes, 4, 16), scales)


# In the rest, an index picks 4 or 8 values at once from a grid, which the gguf package has. A grid
# has few distinct values, so with their signs they make a table of 16 at most.


def _grid(name: str) -> tuple[NDArray[np.float32], Bytes]:
    """The distinct values in order, and each point's places among them."""
    kind = getattr(_extras.require("gguf.quants", "checkpoints", "a GGUF file"), name)
    kind.init_grid()
    values, places = np.unique(kind.grid, return_inverse=True)
    return values, places.astype(np.uint8).reshape(kind.grid_shape)


def _from_grid(name: str, indexes: NDArray[Any], signs: Bytes, scales: NDArray[Any]) -> Blocks:
    values, places = _grid(name)
    codes = places[indexes].reshape(len(indexes), -1) + spread(signs, 1) * np.uint8(len(values))
    return Blocks((*values.tolist(), *(-values).tolist()), codes, scales)


def _with_parity(sevens: NDArray[Any]) -> Bytes:
    """Seven signs are stored, and the eighth makes the number of negatives even."""
    table = np.array([each | each.bit_count() % 2 << 7 for each in range(128)], np.uint8)
    return np.asarray(table[sevens & 127])


def _fields_of(words: NDArray[Any], bits: int) -> NDArray[Any]:
    """The four lowest fields of each word."""
    fields = [words >> bits * i & (1 << bits) - 1 for i in range(4)]
    return np.stack(fields, axis=-1).reshape(len(words), -1)


def _odd(scale: Bytes, factors: NDArray[Any], unit: float) -> NDArray[np.float32]:
    return np.asarray(_half(scale) * (2 * factors + 1).astype(np.float32) * np.float32(unit))


def _widened(low: Bytes, high: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(low | high.astype(np.uint16) << 8)


def _iq2_xxs(blocks: Bytes) -> Blocks:
    scale, rest = _fields(blocks, 2)
    words = _words(rest, "<u4")
    indexes, heads = _words(words[:, ::2], "u1"), words[:, 1::2]
    signs = _with_parity(_fields_of(heads, 7))
    return _from_grid("IQ2_XXS", indexes, signs, _odd(scale, heads >> 28, 1 / 8))


def _iq2_xs(blocks: Bytes) -> Blocks:
    scale, points, factors = _fields(blocks, 2, 64)
    words, scales = _words(points, "<u2"), _odd(scale, spread(factors, 4), 1 / 8)
    return _from_grid("IQ2_XS", words & 511, _with_parity(words >> 9), scales)


def _iq2_s(blocks: Bytes) -> Blocks:
    scale, low, signs, high, factors = _fields(blocks, 2, 32, 32, 8)
    scales = _odd(scale, spread(factors, 4), 1 / 8)
    return _from_grid("IQ2_S", _widened(low, spread(high, 2)), signs, scales)


def _iq3_xxs(blocks: Bytes) -> Blocks:
    scale, indexes, rest = _fields(blocks, 2, 64)
    heads = _words(rest, "<u4")
    signs = _with_parity(_fields_of(heads, 7))
    return _from_grid("IQ3_XXS", indexes, signs, _odd(scale, heads >> 28, 1 / 4))


def _iq3_s(blocks: Bytes) -> Blocks:
    scale, low, high, signs, factors = _fields(blocks, 2, 64, 8, 32)
    scales = _odd(scale, spread(factors, 4), 1)
    return _from_grid("IQ3_S", _widened(low, spread(high, 1)), signs, scales)


def _shifted(indexes: NDArray[np.uint16], is_down: NDArray[Any], scales: NDArray[Any]) -> Blocks:
    """The values -1, 0 and 1 of a point all move up or down by an eighth."""
    places = _grid("IQ1_S")[1][indexes]
    codes = 2 * places + (is_down == 0)[..., None].astype(np.uint8)
    return Blocks(_IQ1, codes.reshape(len(indexes), -1), scales)


def _iq1_s(blocks: Bytes) -> Blocks:
    scale, low, rest = _fields(blocks, 2, 32)
    heads = _words(rest, "<u2")
    is_down, scales = np.repeat(heads >> 15, 4, axis=1), _odd(scale, heads >> 12 & 7, 1)
    return _shifted(_widened(low, _fields_of(heads, 3)), is_down, scales)


def _iq1_m(blocks: Bytes) -> Blocks:
    """The block's float16 is cut into the top nibbles of four words."""
    low, tops, rest = _fields(blocks, 32, 16)
    nibbles, heads = spread(tops, 4), _words(rest, "<u2")
    scale = rest[:, 1::4] >> 4 | rest[:, 3::4] & 0xF0
    return _shifted(_widened(low, nibbles & 7), nibbles >> 3, _odd(scale, _fields_of(heads, 3), 1))


BLOCK_TYPES: dict[str, Callable[[Bytes], Blocks]] = {
    each.__name__[1:].upper(): each
    for each in (
        *(_q8_0, _q4_0, _q4_1, _q5_0, _q5_1, _q1_0, _q2_k, _q3_k, _q4_k, _q5_k, _q6_k),
        *(_tq1_0, _tq2_0, _mxfp4, _nvfp4, _iq4_nl, _iq4_xs),
        *(_iq2_xxs, _iq2_xs, _iq2_s, _iq3_xxs, _iq3_s, _iq1_s, _iq1_m),
    )
}
