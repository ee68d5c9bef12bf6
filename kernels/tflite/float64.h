/* The few float64 steps that LiteRT takes on data, from integer arithmetic. They work on finite
 * magnitudes, which stay far from the ends of float64's range. */
#pragma once
#include "common/soft_float.h"

/* Rounds to 53 significant bits, in place, a value below 2**62. */
INLINE ulong to_53_bits(ulong value) {
    const int excess = 11 - (int)clz(value);
    return excess > 0 ? shift_right_to_even(value, excess) << excess : value;
}

/* For a mantissa of 55 to 62 bits, whose last is set if anything nonzero was cut off. */
INLINE binary_real nearest_float64(ulong mantissa, int exponent) {
    const ulong rounded = to_53_bits(mantissa);
    const int spare = 11 - (int)clz(rounded);
    const binary_real real = {rounded >> spare, exponent + spare, false, true};
    return real;
}

INLINE binary_real float64_product(uint factor, binary_real real) {
    real.mantissa = factor ? real.mantissa : 0;
    if (!real.mantissa) return real;
    const int raised = (int)clz(factor) + 30;
    const ulong left = (ulong)factor << raised, right = real.mantissa << 11;
    return nearest_float64(mul_hi(left, right) | (left * right != 0), real.exponent + 53 - raised);
}

INLINE binary_real float64_quotient(binary_real top, binary_real bottom) {
    if (!top.mantissa) return top;
    /* Six digits of ten bits: a remainder has 53 bits at most, so the shift keeps all of it. */
    ulong digits = 0, rest = top.mantissa;
    for (int digit = 0; digit < 6; digit++) {
        digits = (digits << 10) + (rest << 10) / bottom.mantissa;
        rest = (rest << 10) % bottom.mantissa;
    }
    return nearest_float64(digits | (rest != 0), top.exponent - bottom.exponent - 60);
}

/* real * 2**fraction_bits, truncated, and cut off at about 2**62. */
INLINE ulong fixed_point(binary_real real, int fraction_bits) {
    const int left = real.exponent + fraction_bits;
    return left >= 0 ? real.mantissa << min(left, 9) : real.mantissa >> min(-left, 63);
}
