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

#define dtype_int8_is_byte 1

#if defined(ON_AMPERE) && JOIN(CODE, _is_byte) && JOIN(ROUND, _is_by_addition)
/* The compiler would take four instructions for each byte. The sum that did the rounding has the
 * same low byte, so adding its constant again spares the subtraction. */
INLINE VECTOR(char) as_codes(intv steps) {
    uint lanes[LANES];
    union {
        uint words[LANES / 4];
        VECTOR(char) all;
    } codes;
    VSTORE(AS(uint)(steps) + as_uint(ROUNDING_ADDEND), 0, lanes);
    UNROLLED for (int i = 0; i < LANES; i += 4) {
        codes.words[i / 4] = prmt(prmt(lanes[i], lanes[i + 1], 0x40),
                                  prmt(lanes[i + 2], lanes[i + 3], 0x40), 0x5410);
    }
    return codes.all;
}
#else
#define as_codes CONVERT(STORED(CODE))
#endif

/* For a moderate scale that is the row's own, so that only floor can leave the codes' range. */
INLINE VECTOR(STORED(CODE)) own_codes(held_floats held, __global const float *divisors,
                                      divisor scale, float factor) {
    const floatv floats = smoothed(WIDEN(FLOAT)(held.lanes), divisors, LANES);
    const intv steps = ROUND_NEAR(BY_RECIPROCAL ? floats * factor : near_quotient(floats, scale));
#if JOIN(ROUND, _sees_tiny_values)
    return CONVERT(STORED(CODE))(max(steps, (intv)(-127)));
#else
    return as_codes(steps);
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
