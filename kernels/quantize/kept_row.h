/* The body of a segment, between the two times that it is used. A GPU's item keeps its
 * HELD_VECTORS in registers, and a CPU leaves the row to its cache. */
#pragma once
#include "quantize/division.h"
#include "reduce/amax.h"

typedef struct {
    __global const STORED(FLOAT) *x;
    __global const float *divisors;
#if !ON_CPU
    held_floats held[HELD_VECTORS];
#endif
} kept_row;

/* For a moderate scale that is the row's own, so that only floor can leave the codes' range. */
INLINE VECTOR(STORED(CODE)) own_codes(held_floats held, __global const float *divisors,
                                      divisor scale, float factor) {
    const floatv floats = smoothed(WIDEN(FLOAT)(held.lanes), divisors, LANES);
    const intv steps = ROUND_NEAR(BY_RECIPROCAL ? floats * factor : near_quotient(floats, scale));
#if JOIN(ROUND, _sees_tiny_values)
    return CONVERT(STORED(CODE))(max(steps, (intv)(-127)));
#else
    return CONVERT(STORED(CODE))(steps);
#endif
}

#if ON_CPU
INLINE void keep(kept_row *row, span walk) {}

INLINE running_amax amax_of_kept(const kept_row *row, span walk) {
    return amax_of_body(row->x, row->divisors, walk);
}

/* This pass reads no memory, so it fetches what lies `next` elements on. */
INLINE void quantize_kept(const kept_row *row, span walk, divisor scale, float factor,
                          __global STORED(CODE) *codes, long next) {
    NOT_UNROLLED for (int at = walk.first + walk.own; at < walk.last; at += walk.stride) {
        FETCH_EARLY(row->x + at, max(next * (long)sizeof *row->x, (long)AHEAD));
        const held_floats held = HOLD(STORED(FLOAT))(row->x + at, true);
        PUT(STORED(CODE))(codes + at,
                          own_codes(held, DIVISORS_AT(row->divisors, at), scale, factor), false);
    }
}
#else
INLINE void keep(kept_row *row, span walk) {
    FOR_EACH_HELD (nth, at, HELD_VECTORS, walk.first + walk.own, walk)
        row->held[nth] = HOLD(STORED(FLOAT))(row->x + at, at < walk.last);
}

INLINE running_amax amax_of_kept(const kept_row *row, span walk) {
    running_amax found = 0;
    FOR_EACH_HELD (nth, at, HELD_VECTORS, walk.first + walk.own, walk) {
        if (!SMOOTHS || at < walk.last)
            found = raised(found, row->held[nth], DIVISORS_AT(row->divisors, at), LANES);
    }
    return found;
}

INLINE void quantize_kept(const kept_row *row, span walk, divisor scale, float factor,
                          __global STORED(CODE) *codes, long next) {
    FOR_EACH_HELD (nth, at, HELD_VECTORS, walk.first + walk.own, walk) {
        if (at >= walk.last) continue;
        PUT(STORED(CODE))(codes + at,
                          own_codes(row->held[nth], DIVISORS_AT(row->divisors, at), scale, factor),
                          false);
    }
}
#endif
