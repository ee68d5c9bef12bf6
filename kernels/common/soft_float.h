/* IEEE results from integer arithmetic, for float64 values, which kernels never compute with, and
 * for devices whose own division and square root are not correctly rounded. */
#pragma once
#include "common/types.h"

#define SIGN_BIT 0x80000000u
#define INFINITY_BITS 0x7f800000u

/* A finite magnitude is mantissa * 2**exponent, with a mantissa of 0 or of exactly 53 bits. */
typedef struct {
    ulong mantissa;
    int exponent;
    bool negative, finite;
} binary_float;

INLINE binary_float take_apart(ulong bits, int fraction_bits, int exponent_bits) {
    const int all_ones = (1 << exponent_bits) - 1;
    const int biased = (int)(bits >> fraction_bits) & all_ones;
    const ulong leading_one = 1ul << fraction_bits;
    const ulong mantissa = (bits & (leading_one - 1)) | (biased ? leading_one : 0);
    const int shift = (int)clz(mantissa) - 11;
    const binary_float number = {mantissa << shift,
                                 max(biased, 1) - all_ones / 2 - fraction_bits - shift,
                                 bits >> (fraction_bits + exponent_bits) != 0, biased != all_ones};
    return number;
}

#define BINARY_AT(dtype, values, index) \
    JOIN(binary_of_, STORED(dtype))(VALUE_AT(STORED(dtype))(values, index))
INLINE binary_float binary_of_float(float value) { return take_apart(as_uint(value), 23, 8); }
INLINE binary_float binary_of_ulong(ulong bits) { return take_apart(bits, 52, 11); }

/* For a value below 2**62 and a shift of 1 or more. */
INLINE ulong shift_right_to_even(ulong value, int shift) {
    if (shift > 62) return 0;
    return (value + (1ul << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

/* The nearest float to mantissa * 2**exponent, for a mantissa of 26 to 62 bits. */
INLINE float nearest_float(ulong mantissa, int exponent, bool negative) {
    const int top = 63 - (int)clz(mantissa) + exponent;
    const int last_place = max(top, -126) - 23;
    const uint kept = (uint)shift_right_to_even(mantissa, last_place - exponent);
    const uint bits = top > 127 ? INFINITY_BITS : ((uint)(last_place + 149) << 23) + kept;
    return as_float(bits | (negative ? SIGN_BIT : 0u));
}

INLINE float float_of_float64(ulong bits) {
    const binary_float number = binary_of_ulong(bits);
    const uint sign = number.negative ? SIGN_BIT : 0u;
    if (!number.finite) return as_float(sign | INFINITY_BITS | (bits << 12 ? 0x400000u : 0u));
    if (!number.mantissa) return as_float(sign);
    return nearest_float(number.mantissa, number.exponent, number.negative);
}

INLINE ulong float64_of_float(float value) {
    const binary_float number = binary_of_float(value);
    const ulong biased = number.finite ? (ulong)(number.exponent + 1075) : 2047;
    const ulong magnitude = number.mantissa ? biased << 52 | number.mantissa << 12 >> 12 : 0;
    return (ulong)number.negative << 63 | magnitude;
}

/* (multiplier, shift), with scale = multiplier * 2**(shift - 31). */
INLINE int2 split_scale(binary_float scale) {
    const ulong rounded = (scale.mantissa + (1ul << 21)) >> 22;
    const int carry = (int)(rounded >> 31);
    const int shift = scale.exponent + 53 + carry;
    return !rounded || shift < -31 ? (int2)(0, 0) : (int2)((int)(rounded >> carry), shift);
}

#ifdef ROUNDED_DIVISION
INLINE float divide(float a, float b) { return a / b; }
INLINE float square_root(float x) { return sqrt(x); }
#else
INLINE bool is_ordinary(binary_float number) { return number.finite && number.mantissa; }

static float divide(float a, float b) {
    const binary_float top = binary_of_float(a), bottom = binary_of_float(b);
    if (!is_ordinary(top) || !is_ordinary(bottom)) {
        /* Only signs, zeros, infinities and NaNs matter here, and those any division gets right. */
        return (is_ordinary(top) ? copysign(1.0f, a) : a) /
               (is_ordinary(bottom) ? copysign(1.0f, b) : b);
    }
    const ulong dividend = top.mantissa << 9, divisor = bottom.mantissa >> 29;
    const ulong quotient = dividend / divisor;
    return nearest_float(quotient << 1 | (quotient * divisor != dividend),
                         top.exponent - bottom.exponent - 39, top.negative != bottom.negative);
}

static float square_root(float x) {
    const binary_float number = binary_of_float(x);
    if (!is_ordinary(number) || number.negative) return sqrt(x);
    const int odd = number.exponent & 1;
    const ulong square = number.mantissa << odd;
    ulong root = 0;
    for (ulong bit = 1ul << 26; bit; bit >>= 1) {
        if ((root | bit) * (root | bit) <= square) root |= bit;
    }
    return nearest_float(root << 1 | (root * root != square), (number.exponent - odd) / 2 - 1,
                         false);
}
#endif
