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
INLINE binary_float nearest_float64(ulong mantissa, int exponent) {
    const ulong rounded = to_53_bits(mantissa);
    const int spare = 11 - (int)clz(rounded);
    const binary_float number = {rounded >> spare, exponent + spare, false, true};
    return number;
}

/* The factor is rounded to float64 first. */
INLINE binary_float float64_product(ulong factor, binary_float number) {
    number.mantissa = factor ? number.mantissa : 0;
    if (!number.mantissa) return number;
    const int raised = (int)clz(factor) - 2;
    const ulong left = to_53_bits(raised < 0 ? factor >> -raised | (factor << (64 + raised) != 0)
                                             : factor << raised);
    const ulong right = number.mantissa << 11;
    return nearest_float64(mul_hi(left, right) | (left * right != 0),
                           number.exponent + 53 - raised);
}

INLINE binary_float float64_quotient(binary_float top, binary_float bottom) {
    if (!top.mantissa) return top;
    /* Six digits of ten bits: a remainder has 53 bits at most, so the shift keeps all of it. */
    ulong digits = 0, rest = top.mantissa;
    for (int digit = 0; digit < 6; digit++) {
        digits = (digits << 10) + (rest << 10) / bottom.mantissa;
        rest = (rest << 10) % bottom.mantissa;
    }
    return nearest_float64(digits | (rest != 0), top.exponent - bottom.exponent - 60);
}

/* number * 2**fraction_bits, truncated, and cut off at about 2**62. */
INLINE ulong to_fixed_point(binary_float number, int fraction_bits) {
    const int left = number.exponent + fraction_bits;
    return left >= 0 ? number.mantissa << min(left, 9) : number.mantissa >> min(-left, 63);
}
