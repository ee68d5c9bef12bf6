/* Correctly rounded division of vectors, and the ways from a float to an integer. */
#pragma once
#include "common/soft_float.h"
#include "common/vectors.h"

#ifdef ROUNDED_DIVISION
INLINE floatv divide_lanes(floatv a, floatv b) { return a / b; }
INLINE floatv square_root_lanes(floatv x) { return sqrt(x); }
#else
INLINE floatv divide_lanes(floatv a, floatv b) {
    float tops[LANES], bottoms[LANES];
    VSTORE(a, 0, tops);
    VSTORE(b, 0, bottoms);
    FOR_EACH_LANE (lane) tops[lane] = divide(tops[lane], bottoms[lane]);
    return VLOAD(0, tops);
}

INLINE floatv square_root_lanes(floatv x) {
    float lanes[LANES];
    VSTORE(x, 0, lanes);
    FOR_EACH_LANE (lane) lanes[lane] = square_root(lanes[lane]);
    return VLOAD(0, lanes);
}
#endif

/* Beyond any 16-bit code less any zero point, so cutting a value off here changes no result. */
#define FAR_OUT 131072

/* NaN becomes 0. */
INLINE floatv brought_in(floatv x) {
    const floatv limit = (floatv)(FAR_OUT);
    x = x == x ? x : (floatv)(0.0f);
    x = x < limit ? x : limit;
    return x > -limit ? x : -limit;
}

/* A vector comparison gives -1 where it holds. The difference from the truncated value is exact. */
INLINE intv round_truncate(floatv x) { return CONVERT(int)(brought_in(x)); }
INLINE floatv fraction_of(floatv x) { return brought_in(x) - CONVERT(float)(round_truncate(x)); }
INLINE intv round_floor(floatv x) { return round_truncate(x) + (fraction_of(x) < 0.0f); }

INLINE intv round_half_away(floatv x) {
    return round_truncate(x) + CONVERT(int)(2.0f * fraction_of(x));
}

INLINE intv round_half_up(floatv x) {
    return fraction_of(x) == -0.5f ? round_truncate(x) : round_half_away(x);
}

/* Floats near 1.5 * 2**23 are one apart, so the addition does the rounding. */
#define ROUNDING_ADDEND 12582912.0f
INLINE intv nearest_even(floatv small) {
    return AS(int)(small + ROUNDING_ADDEND) - as_int(ROUNDING_ADDEND);
}
INLINE intv round_half_even(floatv x) { return nearest_even(brought_in(x)); }

/* A NaN becomes `high`. A CPU's fmin and fmax spend instructions on that case, and a GPU's none. */
INLINE floatv clamp_floats(floatv x, float low, float high) {
    if (!ON_CPU) return fmax(fmin(x, (floatv)(high)), (floatv)(low));
    x = x < high ? x : (floatv)(high);
    return x > low ? x : (floatv)(low);
}

INLINE intv clamp_codes(intv codes, int low, int high) {
    return min(max(codes, (intv)(low)), (intv)(high));
}
