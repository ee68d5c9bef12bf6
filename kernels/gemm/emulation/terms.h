/* What the emulated rules share: an item's panels, and integer arithmetic on floats' parts. An item
 * computes ROWS rows of LANES columns. */
#pragma once
#include "gemm/emulation/layout.h"
#include "matmul/product.h"

#ifdef ON_AMPERE
#include "arch/nvidia/ampere.h"
#endif

#define ROWS 4
#define FOR_EACH_ROW(row) UNROLLED for (int row = 0; row < ROWS; row++)
#define CANONICAL_NAN as_float(0x7fffffff)

typedef VECTOR(ulong) ulongv;
#define LONGS CONVERT(long)
#define INTS CONVERT(int)

/* For exact sums, `floor` is the exponent of a product's unit, and `fraction_bits` a product's
 * width. */
typedef struct {
    int kind, terms, fraction_bits, result_bits, to_nearest, floor, has_high_limbs;
} rule;

typedef struct {
    __global const int *a, *b;
} panels;

INLINE panels ahead(panels at, long depth) {
    const panels moved = {at.a + depth * 2 * ROWS, at.b + depth * 2 * B_PANEL};
    return moved;
}

INLINE panels in_row(panels at, int row) {
    const panels moved = {at.a + row, at.b};
    return moved;
}

/* A tile's warps read the same lines at about the same time, so they would all wait for each miss
 * together. Each of its 16 x 16 items brings its share of a later `depth` of k into L1, a sector at
 * a time. Copies that nothing reads do that better than the prefetch instruction. */
INLINE void fetch_ahead(panels at, int depth) {
#ifdef ON_AMPERE
    const int item = (int)get_local_id(0) % 256, across = item % 16;
    uint sink;
    DECLARE_SHARED(sink, 4 * GROUP);
    sink += 4 * (uint)get_local_id(0);
    for (int k = 0; k < depth; k += 16) {
        const panels later = ahead(at, k + FETCHED_AHEAD);
        cp_async_4(sink, (__global const uchar *)(later.a + 8 * across), true);
        cp_async_4(sink, (__global const uchar *)(later.b - LANES * across + 8 * item), true);
    }
#endif
}

INLINE int a_word(panels at, int k) { return at.a[k * 2 * ROWS]; }
INLINE float a_float(panels at, int k) { return as_float(at.a[(k * 2 + 1) * ROWS]); }
INLINE int4 vload_rows(panels at, int line) {
    return ON_CPU ? vload4(line, at.a) : ((__global const int4 *)at.a)[line];
}
INLINE intv b_words(panels at, int k) { return READ_WHOLE(int, at.b + k * 2 * B_PANEL); }
INLINE floatv b_floats(panels at, int k) {
    return AS(float)(READ_WHOLE(int, at.b + (k * 2 + 1) * B_PANEL));
}

/* `negative` is -1 or 0. */
INLINE longv with_sign(longv magnitude, intv negative) {
    return (magnitude ^ LONGS(negative)) - LONGS(negative);
}

INLINE longv shifted_down(longv value, intv places) {
    return value >> LONGS(clamp(places, (intv)(0), (intv)(63)));
}

INLINE intv width_of(longv magnitude) { return 64 - INTS(clz(magnitude)); }

/* A float32 is significand * 2**(exponent - 23). */
INLINE intv exponent_of(floatv x) { return max(AS(int)(x) >> 23 & 255, (intv)(1)) - 127; }
INLINE longv significand_of(floatv x) {
    const intv bits = AS(int)(x) & INT_MAX;
    return LONGS(bits - ((exponent_of(x) + 126) << 23));
}
INLINE intv is_zero(floatv x) { return (AS(int)(x) & INT_MAX) == 0; }

/* sum * 2**unit with `result_bits` bits of fraction, for a sum below 2**62. */
INLINE floatv rounded(longv sum, intv unit, int result_bits, bool to_nearest) {
    const longv magnitude = AS(long)(abs(sum));
    const intv lead = max(width_of(magnitude) - 1 + unit, (intv)(-126));
    const intv drop = min(lead - result_bits - unit, (intv)(63));
    longv kept = magnitude << LONGS(clamp(-drop, (intv)(0), (intv)(63)));
    if (to_nearest) {
        const longv below_half = shifted_down((longv)(LONG_MAX), 64 - drop);
        const longv odd = shifted_down(kept, drop) & 1 & LONGS(drop > 0);
        kept += below_half + odd;
    }
    const intv fraction = INTS(shifted_down(kept, drop)) << (23 - result_bits);
    const intv bits = ((min(lead, (intv)(127)) + 126) << 23) + fraction;
    const intv finite = lead > 127 ? (intv)(0x7f800000) : bits;
    return AS(float)((finite & INTS(sum != 0)) | (INTS(sum >> 63) & INT_MIN));
}

/* `special` is any float sum that is not finite where the true one is not. */
INLINE floatv unless_special(floatv result, floatv special) {
    return isfinite(special) ? result : isnan(special) ? (floatv)(CANONICAL_NAN) : special;
}

/* NaN and the infinities stay, and any other value becomes 0 or 1 with its sign. */
INLINE floatv class_of(intv word) {
    const intv is_nonzero = (word & SIGNIFICAND) != 0;
    const intv bits =
        (word & NOT_FINITE) != 0 ? 0x7f800000 | (~is_nonzero & 0x400000) : is_nonzero & 0x3f800000;
    return AS(float)(bits | (((word & NEGATIVE) != 0) & INT_MIN));
}

INLINE floatv special_part(floatv x) { return isfinite(x) ? (floatv)(0) : x; }

/* Ends a step of NVIDIA's: c joins the products, which are in units of 2**(top - fraction_bits). */
INLINE floatv with_start(longv sum, intv top, floatv special, floatv c, const rule *unit) {
    const longv term =
        shifted_down(significand_of(c) << 37, top - exponent_of(c) + 60 - unit->fraction_bits);
    const floatv result = rounded(sum + with_sign(term, AS(int)(c) >> 31),
                                  top - unit->fraction_bits, unit->result_bits, unit->to_nearest);
    return unless_special(is_zero(result) ? (floatv)(0) : result, special + special_part(c));
}
