"""Codes of under 8 bits, to and from the bytes that files pack them in."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def spread(data: NDArray[np.uint8], bits: int, run: int = 1) -> NDArray[np.uint8]:
    """For 1, 2 or 4 bits. Each `run` of bytes gives all its lowest fields, then all its next."""
    *lead, size = data.shape
    runs = data.reshape(*lead, size // run, run)
    codes = np.empty((*lead, size // run, 8 // bits, run), np.uint8)
    for field in range(8 // bits):
        np.bitwise_and(runs >> field * bits, (1 << bits) - 1, out=codes[..., field, :])
    return codes.reshape(*lead, size * 8 // bits)


def _in_rows_of(data: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
    """The last axis is padded with zeros, and split."""
    padded = np.pad(data, [(0, 0)] * (data.ndim - 1) + [(0, -data.shape[-1] % size)])
    return padded.reshape(*data.shape[:-1], padded.shape[-1] // size, size)


def _joined(rows: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return rows.reshape(*rows.shape[:-2], rows.shape[-2] * rows.shape[-1])


def unpacked(words: NDArray[Any], bits: int, count: int) -> NDArray[np.uint8]:
    """The first codes of each row, which is a stream of bits that starts with the lowest."""
    data = np.ascontiguousarray(words).view(np.uint8)
    if 8 % bits == 0:
        return spread(data, bits)[..., :count]
    eights = _in_rows_of(_in_rows_of(data, bits), 8).view("<u8")[..., 0, 0]
    codes = [(eights >> np.uint64(i * bits)).astype(np.uint8) for i in range(8)]
    return _joined(np.stack(codes, -1) & np.uint8((1 << bits) - 1))[..., :count]


def packed(codes: NDArray[Any], bits: int, dtype: str) -> NDArray[Any]:
    """The inverse of `unpacked`, in as few words of `dtype` as hold a row."""
    rows = _in_rows_of(codes, 8)
    eights = np.zeros((*rows.shape[:-1], 1), "<u8")
    for i in range(8):
        eights[..., 0] |= rows[..., i].astype(np.uint64) << np.uint64(i * bits)
    data = _joined(eights.view(np.uint8)[..., :bits])[..., : -(-codes.shape[-1] * bits // 8)]
    return np.ascontiguousarray(_joined(_in_rows_of(data, np.dtype(dtype).itemsize))).view(dtype)
