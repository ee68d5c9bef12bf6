/* The fixed-point functions of docs/reference/qlstm.md. 16-bit values are worked on as int. */
#pragma once
#include "common/rounding.h"
#include "lstm/constants.h"

#define ALMOST_ONE 32767

INLINE intv saturated(intv x) { return clamp_codes(x, SHRT_MIN, SHRT_MAX); }
INLINE intv wrapping_sum(intv a, intv b) { return AS(int)(AS(uint)(a) + AS(uint)(b)); }

/* Ties go away from zero, or else up. */
INLINE intv shifted_with(intv x, int bits, bool ties_up) {
    const uint unit = 1u << bits;
    const uintv ties_down = ties_up ? (uintv)(0) : AS(uint)(x) >> 31;
    const uintv nudged = (AS(uint)(x) & (unit - 1)) + ((unit - ties_down) >> 1);
    return (x >> bits) + AS(int)(nudged >> (uint)bits);
}

INLINE intv scaled_with(intv x, factor by, bool ties_up) {
    const longv raised = CONVERT(long)(AS(int)(AS(uint)(x) << (uint)max(by.shift, 0)));
    const longv high = (raised * (long)by.multiplier + (1L << 30)) >> 31;
    return shifted_with(CONVERT(int)(high), max(-by.shift, 0), ties_up);
}

INLINE intv shifted(intv x, int bits) { return shifted_with(x, bits, false); }
INLINE intv scaled(intv x, factor by) { return scaled_with(x, by, false); }

INLINE intv times(intv a, intv b) { return (a * b + (1 << 14)) >> 15; }

/* exp(-magnitude), for a positive magnitude: a series about -1/8, times whole quarters' factors. */
INLINE intv exp_of_minus(intv magnitude, int fraction_bits) {
    const intv quarters = (magnitude - 1) >> (fraction_bits - 2);
    const intv rest = magnitude - (quarters << (fraction_bits - 2));
    const intv x = (1 << 12) - (rest << (15 - fraction_bits)), square = times(x, x);
    const intv third = (intv)(10923), centre = (intv)(28918);
    const intv tail = times(shifted(times(square, square), 2) + times(square, x), third);
    intv result = saturated(centre + times(centre, x + shifted(tail + square, 1)));
    const int factors[] = {25520, 19875, 12055, 4435, 600, 11};
    UNROLLED for (int bit = 0; bit < 6; bit++) {
        result = (quarters & (1 << bit)) != 0 ? times(result, (intv)(factors[bit])) : result;
    }
    return quarters < 64 ? result : (intv)(0);
}

/* 2 / (1 + a) with 13 bits of fraction, by Newton's method from 48/17 - 32/17 * (1 + a) / 2. */
INLINE intv two_over_one_plus(intv a) {
    const intv divisor = (a + ALMOST_ONE + 1) >> 1;
    intv x = 23130 + times(divisor, (intv)(-15420));
    UNROLLED for (int step = 0; step < 3; step++)
        x += 4 * times(x, (1 << 13) - times(divisor, x));
    return x;
}

/* Both give 15 bits of fraction, and share all but their last step. */
INLINE intv logistic_or_tanh(intv x, int fraction_bits, bool is_tanh) {
    const intv magnitude = max(max(x, -x), (intv)(1));
    const intv quotient = two_over_one_plus(exp_of_minus(magnitude, fraction_bits - is_tanh));
    const intv above = saturated(is_tanh ? 4 * (quotient - (1 << 13)) : 2 * quotient);
    const intv below = (is_tanh ? 0 : ALMOST_ONE) - above;
    return x == 0 ? (intv)(is_tanh ? 0 : 1 << 14) : x > 0 ? above : below;
}
