/* Quotients by a divisor that is used many times, on their way to being rounded to codes.
 *
 * A GPU's division takes about ten instructions. With the correctly rounded reciprocal, a product
 * and two fused steps give the same correctly rounded quotient, unless a step leaves float32's
 * range. With a moderate divisor that happens only to quotients far beyond any code, or so near
 * zero that every rounding but floor makes them 0. */
#pragma once
#include "common/rounding.h"

#define round_half_even_is_by_addition 1
#define round_floor_sees_tiny_values 1

typedef struct {
    floatv value, reciprocal;
} divisor;

INLINE divisor divisor_of(float value) {
    const divisor made = {(floatv)(value), (floatv)(ON_CPU ? 0.0f : divide(1.0f, value))};
    return made;
}

INLINE divisor divisors_of(floatv value) {
    const divisor made = {value, ON_CPU ? value : divide_lanes((floatv)(1.0f), value)};
    return made;
}

/* Whether the functions below may be given this divisor. */
INLINE bool is_moderate(float value) {
#if JOIN(ROUND, _sees_tiny_values) && !ON_CPU
    return false;
#else
    return value > 0x1p-60f && value < 0x1p60f;
#endif
}

INLINE bool are_moderate(floatv values) {
    const uintv bits = AS(uint)(values);
    return is_moderate(as_float(max_of_lanes(bits))) && is_moderate(as_float(~max_of_lanes(~bits)));
}

/* In this order of signs, -0 stays -0. */
INLINE floatv corrected(floatv estimate, floatv x, divisor by) {
    return fma(fma(estimate, by.value, -x), -by.reciprocal, estimate);
}

/* For quotients known to be within FAR_OUT. */
INLINE floatv near_quotient(floatv x, divisor by) {
    if (ON_CPU) return divide_lanes(x, by.value);
    return corrected(x * by.reciprocal, x, by);
}

/* Beyond FAR_OUT it is inexact, but still beyond. */
INLINE floatv any_quotient(floatv x, divisor by) {
    if (ON_CPU) return divide_lanes(x, by.value);
    return corrected(clamp_floats(x * by.reciprocal, -FAR_OUT, FAR_OUT), x, by);
}

/* ROUND, for values known to be within FAR_OUT. */
#if JOIN(ROUND, _is_by_addition)
#define ROUND_NEAR nearest_even
#else
#define ROUND_NEAR ROUND
#endif
