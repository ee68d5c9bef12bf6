/* The exact sum of products of whole numbers, in 128 bits, rounded once. */
#include "gemm/emulation/terms.h"

#define STEP_DEPTH 32 /* terms that are added in 64 bits, or in a float if that is exact */

typedef struct {
    longv high;
    ulongv low;
} wide;

INLINE wide widened(longv x) {
    const wide made = {x >> 63, AS(ulong)(x)};
    return made;
}

INLINE wide plus(wide x, wide y) {
    const ulongv low = x.low + y.low;
    const wide sum = {x.high + y.high + (low < x.low ? (longv)(1) : (longv)(0)), low};
    return sum;
}

/* Shifts count modulo 64, and these take 0 to 127. */
INLINE wide moved_up(wide x, longv places) {
    const ulongv n = AS(ulong)(places), low = x.low << n;
    const ulongv high = AS(ulong)(x.high) << n | x.low >> 1 >> (63 - n);
    const wide moved = {AS(long)(places < 64 ? high : low), places < 64 ? low : (ulongv)(0)};
    return moved;
}

INLINE wide moved_down(wide x, longv places) {
    const ulongv n = AS(ulong)(places), low = x.low >> n | AS(ulong)(x.high) << 1 << (63 - n);
    const longv high = x.high >> places;
    const wide moved = {places < 64 ? high : x.high >> 63, places < 64 ? low : AS(ulong)(high)};
    return moved;
}

/* x * 2**exponent, rounded to odd: a later rounding then sees whether anything was lost. */
INLINE wide scaled(wide x, intv exponent) {
    const longv down = LONGS(clamp(-exponent, (intv)(0), (intv)(127)));
    wide kept = moved_down(x, down);
    const wide back = moved_up(kept, down);
    kept.low |= AS(ulong)(back.low != x.low | back.high != x.high) & 1;
    return moved_up(kept, LONGS(clamp(exponent, (intv)(0), (intv)(127))));
}

INLINE intv wide_width(wide x) {
    const longv sign = x.high >> 63, high = x.high ^ sign;
    return INTS(high != 0) ? 64 + width_of(high) : width_of(AS(long)(x.low) ^ sign);
}

/* total * 2**unit + start. The lesser of them loses bits only if it is far below the other. */
INLINE floatv rounded_once(wide total, intv unit, floatv start) {
    if (any(~is_zero(start))) {
        const intv start_unit = exponent_of(start) - 23, none = EXPONENT_OF_ZERO;
        const intv is_empty = INTS(total.high == 0 & total.low == 0);
        const intv common = max(is_empty ? none : wide_width(total) + unit, start_unit + 24) - 125;
        const wide term = widened(with_sign(significand_of(start), AS(int)(start) >> 31));
        total = plus(scaled(total, unit - common), scaled(term, start_unit - common));
        unit = common;
    }
    const intv drop = max(wide_width(total) - 61, (intv)(0));
    return rounded(AS(long)(scaled(total, -drop).low), unit + drop, 23, true);
}

INLINE longv high_limbs(floatv whole) {
    return LONGS(INTS(isfinite(whole) ? whole * (1 / LIMB) : (floatv)(0)));
}

INLINE wide high_products(panels at, int terms) {
    longv middle = 0, high = 0;
    NOT_UNROLLED for (int k = 0; k < terms; k++) {
        const longv a = high_limbs((floatv)(a_float(at, k))), b = high_limbs(b_floats(at, k));
        middle += a * LONGS(b_words(at, k)) + (long)a_word(at, k) * b;
        high += a * b;
    }
    return plus(moved_up(widened(middle), (longv)(LIMB_BITS)),
                moved_up(widened(high), (longv)(2 * LIMB_BITS)));
}

INLINE longv plus_products(longv sums, int a, intv b) {
#ifdef ON_AMPERE /* its compiler would multiply all 64 bits */
    const ulongv bits = AS(ulong)(sums);
    return AS(long)((ulongv)(mad_wide(bits.x, a, b.x), mad_wide(bits.y, a, b.y),
                             mad_wide(bits.z, a, b.z), mad_wide(bits.w, a, b.w)));
#else
    return sums + (long)a * LONGS(b);
#endif
}

INLINE floatv sum_of_row(floatv start, panels first, int depth, const rule *unit) {
    wide total = widened(0);
    floatv special = special_part(start);
    for (int done = 0; done < depth; done += STEP_DEPTH) {
        const panels at = ahead(first, done);
        const int terms = min(depth - done, STEP_DEPTH);
        fetch_ahead(at, terms);
        floatv rough = 0;
        longv low = 0;
        for (int k = 0; k < terms; k++) rough += a_float(at, k) * b_floats(at, k);
        if (1l << min(unit->fraction_bits, 32) <= (1 << 24) / STEP_DEPTH) {
            low = LONGS(INTS(isfinite(rough) ? rough : (floatv)(0)));
        } else {
            for (int k = 0; k < terms; k++) low = plus_products(low, a_word(at, k), b_words(at, k));
        }
        total = plus(total, widened(low));
        if (unit->has_high_limbs) total = plus(total, high_products(at, terms));
        special += special_part(rough);
    }
    return unless_special(rounded_once(total, (intv)(unit->floor), start), special);
}

/* For a run from zero whose sums a float holds exactly, such as a block of 4-bit elements. */
INLINE bool add_in_floats(floatv sums[ROWS], panels at, int depth, const rule *unit) {
    intv starts = 0;
    FOR_EACH_ROW (row) starts |= AS(int)(sums[row]);
    if ((long)depth << min(unit->fraction_bits, 25) > 1 << 24 || abs(unit->floor) > 100 ||
        any(starts != 0))
        return false;
    fetch_ahead(at, min(depth, STEP_DEPTH));
    _Pragma("unroll 4") for (int k = 0; k < depth; k++) {
#pragma OPENCL FP_CONTRACT ON
        const float4 a = as_float4(vload_rows(at, 2 * k + 1));
        const float values[ROWS] = {a.x, a.y, a.z, a.w};
        FOR_EACH_ROW (row) sums[row] += values[row] * b_floats(at, k);
    }
    FOR_EACH_ROW (row) sums[row] *= as_float((unit->floor + 127) << 23);
    return true;
}

INLINE void add_run(floatv sums[ROWS], panels at, int depth, const rule *unit) {
    if (add_in_floats(sums, at, depth, unit)) return;
    floatv held[ROWS]; /* only constant indices keep the sums in registers */
    FOR_EACH_ROW (row) held[row] = sums[row];
    NOT_UNROLLED for (int row = 0; row < ROWS; row++)
        held[row] = sum_of_row(held[row], in_row(at, row), depth, unit);
    FOR_EACH_ROW (row) sums[row] = held[row];
}

#include "gemm/emulation/product.h"
