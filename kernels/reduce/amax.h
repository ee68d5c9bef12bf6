/* amax, the greatest magnitude among FLOAT values, which are first smoothed if SMOOTHS is set.
 * Magnitudes order as their bits do, with infinity and then NaN on top. */
#pragma once
#include "common/streams.h"
#include "quantize/smoothing.h"

DEFINE_TEAM_REDUCTION(team_max, uint, max)

typedef HELD(STORED(FLOAT)) held_floats;

#define dtype_float32_is_single 1

/* A `running_amax` is the form that it has on the way. 16-bit values need no widening for it. */
#if SMOOTHS || JOIN(FLOAT, _is_single)
typedef uintv running_amax;

INLINE running_amax raised(running_amax so_far, held_floats held, __global const float *divisors,
                           long count) {
    return max(so_far, AS(uint)(smoothed(WIDEN(FLOAT)(held.lanes), divisors, count)) & ~SIGN_BIT);
}

INLINE uint bits_of(running_amax found) { return max_of_lanes(found); }
#elif ON_CPU
typedef VECTOR(ushort) running_amax;

INLINE running_amax raised(running_amax so_far, held_floats held, __global const float *divisors,
                           long count) {
    return max(so_far, held.lanes & (running_amax)(0x7fff));
}

INLINE uint bits_of(running_amax found) { return max_of_lanes(AS(uint)(WIDEN(FLOAT)(found))); }
#elif defined(ON_HOPPER)
typedef uint running_amax; /* one in each half */

INLINE running_amax raised(running_amax so_far, held_floats held, __global const float *divisors,
                           long count) {
    const uint4 sizes = held.quads[0] & 0x7fff7fffu;
    return max_u16x2(max_u16x2(max_u16x2(max_u16x2(so_far, sizes.x), sizes.y), sizes.z), sizes.w);
}

INLINE uint bits_of(running_amax found) {
    return as_uint(WIDEN(FLOAT)((VECTOR(ushort))((ushort)max(found >> 16, found & 0xffffu))).s0);
}
#else
typedef uint running_amax; /* in its top 15 bits */

INLINE running_amax raised(running_amax so_far, held_floats held, __global const float *divisors,
                           long count) {
    const uint4 most = max(held.quads[0] << 1, held.quads[0] << 17);
    return max(max(so_far, max(most.x, most.y)), max(most.z, most.w));
}

INLINE uint bits_of(running_amax found) {
    return as_uint(WIDEN(FLOAT)((VECTOR(ushort))((ushort)(found >> 17))).s0);
}
#endif

/* Null unless SMOOTHS is set. */
#define DIVISORS_AT(divisors, at) (SMOOTHS ? (divisors) + (at) : 0)

/* Reads up to `count` values. */
INLINE running_amax raised_at(running_amax so_far, __global const STORED(FLOAT) *x,
                              __global const float *divisors, long at, long count) {
    const held_floats held = {READ(STORED(FLOAT))(x + at, count)};
    return raised(so_far, held, DIVISORS_AT(divisors, at), count);
}

/* Of the body, whose vectors are used and let go. */
INLINE running_amax amax_of_body(__global const STORED(FLOAT) *x, __global const float *divisors,
                                 span walk) {
    running_amax found = 0;
    WITH_BODY(STORED(FLOAT), held, at, x, walk,
              found = raised(found, held, DIVISORS_AT(divisors, at), LANES));
    return found;
}
