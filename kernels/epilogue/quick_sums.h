/* The fixed-point roundings of a 64-bit sum in a dozen steps, for a GPU. They hold for a column
 * whose scale is below 1/2 and whose sums, by their depth and the bias, are surely small enough:
 * below 2**39, and below 2**29 when they have been scaled. */
#pragma once
#include "epilogue/requantize.h"

#define requantize_single_is_fixed_point 1
#if !ON_CPU && defined(WIDE_SUMS) && defined(REQUANTIZE) && \
    (defined(ROUNDS_TWICE) || JOIN(REQUANTIZE, _is_fixed_point))
#define QUICK_SUMS

typedef struct {
    intv high_bias, low_bias, multiplier;
    intv shift; /* from a product's 256ths to halves of a code, or -1 if the steps do not hold */
} __attribute__((aligned(16))) quick_terms;

/* Each of the `depth` products is less than 2**24. */
INLINE quick_terms quick_terms_of(longv bias, scales scale, int depth, int spare_bits) {
    const VECTOR(ulong) most = abs(bias) + (((ulong)depth << 24) + 1024);
    const VECTOR(ulong) bits = CONVERT(ulong)(min(29 - scale.shift, (intv)(39)));
    const intv holds = CONVERT(int)(most >> bits == 0) & (scale.shift < 0);
    const bool may_hold = spare_bits < 56 && sizeof(STORED(RESULT)) <= 2;
    const quick_terms terms = {CONVERT(int)(bias >> 8), CONVERT(int)(bias & 255), scale.multiplier,
                               (22 - scale.shift) | (may_hold ? ~holds : (intv)(-1))};
    return terms;
}

INLINE bool all_hold(const quick_terms *terms) { return all_negative(~terms->shift); }

/* To round twice is to add this, in the product's 256ths, and to round once. */
#ifdef ROUNDS_TWICE
#define FIRST_NUDGE (1 << 22)
#define NUDGES_AWAY (JOIN(REQUANTIZE, _is_twofold) == 1) /* from zero */
#else
#define FIRST_NUDGE 0
#define NUDGES_AWAY 0
#endif

/* (sums * multiplier + addend + the nudge) >> shift, which must fit int32. */
INLINE intv shifted_products(intv sums, intv multiplier, intv addend, intv shift) {
#ifdef ON_AMPERE
    int lanes[LANES], by[LANES], added[LANES], right[LANES];
    VSTORE(sums, 0, lanes);
    VSTORE(multiplier, 0, by);
    VSTORE(addend, 0, added);
    VSTORE(shift, 0, right);
    FOR_EACH_LANE (lane) {
        const int nudged = NUDGES_AWAY ? add_with_sign(added[lane], FIRST_NUDGE, lanes[lane])
                                       : added[lane] + FIRST_NUDGE;
        lanes[lane] = madc_shr(lanes[lane], by[lane], nudged, right[lane]);
    }
    return VLOAD(0, lanes);
#else
    const intv nudged = addend + ((sums >> 31 & -NUDGES_AWAY) | 1) * FIRST_NUDGE;
    const longv products = CONVERT(long)(sums) * CONVERT(long)(multiplier) + CONVERT(long)(nudged);
    return CONVERT(int)(products >> CONVERT(long)(shift));
#endif
}

/* The sum's last byte is multiplied apart. `codes` has the zero point and the bounds. */
INLINE intv quick_codes(const quick_terms *terms, intv high, intv low, int spare_bits, int4 codes) {
    const intv lower = low + terms->low_bias;
    const int wrapped = max(spare_bits - 24, 0);
    const uintv whole = AS(uint)(high) + AS(uint)(terms->high_bias) + AS(uint)(lower >> 8);
    const intv upper = AS(int)(whole << wrapped) >> wrapped;
    const intv rest = AS(int)(mul_hi(AS(uint)(lower) << 24, AS(uint)(terms->multiplier)));
    const intv halves = shifted_products(upper, terms->multiplier, rest, terms->shift);
    const intv within = clamp_codes(halves, 2 * (codes.y - codes.x), 2 * (codes.z - codes.x));
    /* One step adds and halves, since a word's upper half can be picked as it lies. */
    return AS(int)((AS(uint)(within) << 15) + ((uint)(2 * codes.x + 1) << 15)) >> 16;
}
#endif
