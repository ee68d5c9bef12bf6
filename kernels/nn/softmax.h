/* The arithmetic of softmax. A table holds the *power* of each distance below the row's greatest
 * code, its exponential: as the bits of a float32, or else with 31 fractional bits. The results
 * have `bits` bits. */
#pragma once
#include "common/soft_float.h"

INLINE long over_power_of_two(long x, int exponent) {
    return (x + (1L << (exponent - 1))) >> exponent;
}

INLINE long times(long a, long b) { return over_power_of_two(a * b, 31); }

/* 1 / d with 30 fractional bits is 1 / 2d with 31. `divisor` is from a half to 1, with 31. Three
 * steps of Newton's method, with 29 fractional bits, start from 48 / 17 - 32 / 17 * d. */
INLINE long half_reciprocal(long divisor) {
    long guess = 1515870810 + times(divisor, -1010580540);
    for (int step = 0; step < 3; step++) {
        guess += 4 * times(guess, (1 << 29) - times(divisor, guess));
    }
    return min(2 * guess, (long)INT_MAX);
}

/* What a fixed-point power adds to its row's sum. */
INLINE long addend_of(int power) { return over_power_of_two(power, 12); }

typedef struct {
    long factor;
    int exponent, top;
} fixed_divisor;

INLINE fixed_divisor fixed_divisor_of(long sum, int bits) {
    const int width = 64 - (int)clz(sum); /* 20 at least, since the greatest code adds 1 */
    const fixed_divisor divisor = {
        half_reciprocal(width > 31 ? sum >> (width - 31) : sum << (31 - width)), width + 11 - bits,
        (1 << bits) - 1};
    return divisor;
}

/* Both shares count from the least code. */
INLINE int fixed_share(int power, fixed_divisor by) {
    return (int)min(over_power_of_two(times(by.factor, power), by.exponent), (long)by.top);
}

INLINE float float_factor_of(float total, float scale) { return divide(1.0f, total * scale); }

/* LiteRT's float kernel adds a half and truncates for uint8 alone, and ignores its zero point. */
INLINE int float_share(int power, float factor, int zero_point, int sign_bit, int bits) {
    const int top = (1 << bits) - 1;
    const float share = as_float(power) * factor, bounded = share < 2.0f * top ? share : 2.0f * top;
    const int whole = (int)bounded, nearest = whole + (bounded - (float)whole >= 0.5f);
    return clamp(sign_bit ? nearest + zero_point + sign_bit : (int)(bounded + 0.5f), 0, top);
}

INLINE long significand_of(int bits) { return (bits & 0x7fffff) | 0x800000; }

/* ONNX Runtime's: the exact power * steps / total, with ties to even. Its total is so great that a
 * subnormal power comes to nothing. */
INLINE int divided_share(int power, float steps, float total, int zero_point, int sign_bit,
                         int bits) {
    const int shift = (as_int(total) >> 23) - (power >> 23) - (as_int(steps) >> 23) + 150;
    const long top = significand_of(power) * significand_of(as_int(steps));
    const long bottom = significand_of(as_int(total)) << clamp(shift, 0, 30);
    const long whole = top / bottom, twice_left = 2 * (top - whole * bottom);
    const int nearest = (int)whole + (twice_left + (whole & 1) > bottom);
    return clamp(nearest + zero_point + sign_bit, 0, (1 << bits) - 1);
}
