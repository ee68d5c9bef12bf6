"""A layer in Python's own integers, with faults to plant. It shares no code with clquant."""

import math
import struct
from fractions import Fraction

import numpy as np

HALF = Fraction(1, 2)


def f32(x):
    return struct.unpack("f", struct.pack("f", x))[0]


def up(x):
    return math.floor(x + HALF)


def away(x):
    return up(Fraction(x)) if x >= 0 else -up(Fraction(-x))


def fixed_point(scale, bits=31):
    """The scale as a fraction with a numerator of so many bits."""
    fraction, exponent = math.frexp(scale)
    return Fraction(up(Fraction(fraction) * 2**bits), 2**bits) * Fraction(2) ** exponent


def two_steps(second):
    def rounding(acc, scale):
        divisor = 2 ** max(-math.frexp(scale)[1], 0)
        return second(Fraction(up(acc * fixed_point(scale) * divisor), divisor))

    return rounding


def float32_product(acc, scale):
    return f32(f32(acc) * f32(scale))


ROUNDINGS = {
    "double": two_steps(away),
    "double_up": two_steps(up),
    "single": lambda acc, scale: up(acc * fixed_point(scale)),
    "half_even": lambda acc, scale: round(float32_product(acc, scale)),
    "half_away": lambda acc, scale: away(float32_product(acc, scale)),
}

FORMS = {
    "D": lambda i, w, o: f32(i) * f32(w) / f32(o),
    "P": lambda i, w, o: f32(f32(i) * f32(w)) / f32(o),
    "F": lambda i, w, o: f32(f32(f32(i) * f32(w)) / f32(o)),
    "D64": lambda i, w, o: i * w / o,
}


def requantized(acc, scales, rounding, zero_point=0, dtype=np.int8, clamp=None, wraps=False):
    rounding = ROUNDINGS.get(rounding, rounding)
    low, high = clamp or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    scales = np.broadcast_to(scales, acc.shape).ravel().tolist()
    codes = [
        rounding(*each) + zero_point for each in zip(acc.ravel().tolist(), scales, strict=True)
    ]
    if not wraps:
        codes = [min(max(code, low), high) for code in codes]
    return np.array(codes).astype(dtype).reshape(acc.shape)


def sums(a, b, a_zero_point=0, b_zero_point=0):
    """Zero points broadcast against their operands."""
    return (a.astype(np.int64) - a_zero_point) @ (b.astype(np.int64) - b_zero_point)


def sums_of_saturated_pairs(a, b, a_zero_point=0, b_zero_point=0):
    """As with x86's pmaddubsw: the raw codes in pairs, and then the zero points' terms."""
    a, b = a.astype(np.int64), b.astype(np.int64)
    depth = a.shape[-1]
    total = sum(
        np.clip(a[..., k : k + 2] @ b[..., k : k + 2, :], -32768, 32767) for k in range(0, depth, 2)
    )
    total = (
        total - a_zero_point * b.sum(-2, keepdims=True) - b_zero_point * a.sum(-1, keepdims=True)
    )
    return total + depth * a_zero_point * b_zero_point
