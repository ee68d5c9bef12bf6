/* The greatest magnitude among FLOAT values, which are first smoothed if SMOOTHS is set.
 * Magnitudes order as their bits do, with infinity and then NaN on top. */
#pragma once
#include "common/streams.h"
#include "quantize/smoothing.h"

DEFINE_TEAM_REDUCTION(team_max, uint, max)

typedef HELD(STORED(FLOAT)) held_floats;

#define dtype_float32_is_single 1

/* A `peak` is the running form of the greatest magnitude. 16-bit values need no widening for it. */
#if SMOOTHS || JOIN(FLOAT, _is_single)
typedef uintv peak;

INLINE peak raised(peak so_far, held_floats held, __global const float *divisors, long count) {
    return max(so_far, AS(uint)(smoothed(WIDEN(FLOAT)(held.lanes), divisors, count)) & ~SIGN_BIT);
}

INLINE uint bits_of(peak found) { return max_of_lanes(found); }
#elif ON_CPU
typedef VECTOR(ushort) peak;

INLINE peak raised(peak so_far, held_floats held, __global const float *divisors, long count) {
    return max(so_far, held.lanes & (peak)(0x7fff));
}

INLINE uint bits_of(peak found) { return max_of_lanes(AS(uint)(WIDEN(FLOAT)(found))); }
#else
typedef uint peak; /* in its top 15 bits */

INLINE peak raised(peak so_far, held_floats held, __global const float *divisors, long count) {
    const uint4 most = max(held.quads[0] << 1, held.quads[0] << 17);
    return max(max(so_far, max(most.x, most.y)), max(most.z, most.w));
}

INLINE uint bits_of(peak found) {
    return as_uint(WIDEN(FLOAT)((VECTOR(ushort))((ushort)(found >> 17))).s0);
}
#endif

/* Null unless SMOOTHS is set. */
#define DIVISORS_AT(divisors, at) (SMOOTHS ? (divisors) + (at) : 0)

/* Reads up to `count` values. */
INLINE peak raised_at(peak so_far, __global const STORED(FLOAT) *x, __global const float *divisors,
                      long at, long count) {
    const held_floats held = {READ(STORED(FLOAT))(x + at, count)};
    return raised(so_far, held, DIVISORS_AT(divisors, at), count);
}

/* Of the body, whose vectors are used and let go. */
INLINE peak peak_of_body(__global const STORED(FLOAT) *x, __global const float *divisors,
                         span walk) {
    peak found = 0;
    WITH_BODY(STORED(FLOAT), held, at, x, walk,
              found = raised(found, held, DIVISORS_AT(divisors, at), LANES));
    return found;
}
