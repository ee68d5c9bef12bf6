#pragma once
#include "common/rounding.h"

/* Up to `count` values over their divisors, unless those are null. */
INLINE floatv smoothed(floatv floats, __global const float *divisors, long count) {
    if (!divisors) return floats;
    const floatv loaded = read_float(divisors, count);
    /* Lanes beyond the row must stay zero. */
    return divide_lanes(floats, AS(int)(loaded) == 0 ? (floatv)(1.0f) : loaded);
}

/* The same for a row's values from `at` on. */
INLINE floatv load_smoothed(__global const STORED(FLOAT) *row, __global const float *divisors,
                            long at, long count) {
    return smoothed(LOAD_FLOATS(FLOAT, row + at, count), divisors ? divisors + at : 0, count);
}
