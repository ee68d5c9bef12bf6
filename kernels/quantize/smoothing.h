#pragma once
#include "common/rounding.h"

/* Up to `count` of a row's values from `at` on, over their divisors unless those are null. */
INLINE floatv load_smoothed(__global const STORED(REAL) *row, __global const float *divisors,
                            long at, long count) {
    const floatv reals = LOAD_REALS(REAL, row + at, count);
    if (!divisors) return reals;
    const floatv loaded = read_float(divisors + at, count);
    /* Lanes beyond the row must stay zero. */
    return divide_lanes(reals, AS(int)(loaded) == 0 ? (floatv)(1.0f) : loaded);
}
