/* AMD's CDNA 3. The products are summed by themselves, and for FP8 in two halves. From there on,
 * bits are dropped toward minus infinity, until the last rounding to nearest. */
#include "gemm/emulation/aligned_sums.h"

#define FRACTION_BITS 24
#define GUARD_BITS 8

INLINE aligned_sum joined(aligned_sum even, aligned_sum odd) {
    const intv top = max(even.top, odd.top);
    const aligned_sum both = {shifted_down(even.sum, top - even.top) +
                                  shifted_down(odd.sum, top - odd.top),
                              top, even.special + odd.special};
    return both;
}

INLINE floatv with_sum_so_far(aligned_sum products, floatv c, bool drops_small_c) {
    const intv top = max(products.top, exponent_of(c)), below = top - exponent_of(c);
    const intv unit = top - FRACTION_BITS - GUARD_BITS;
    longv start = shifted_down(with_sign(significand_of(c) * 2, AS(int)(c) >> 31), below);
    if (drops_small_c) start &= LONGS(below <= FRACTION_BITS + 1);
    const longv sum = shifted_down(products.sum * (1 << GUARD_BITS), top - products.top) +
                      start * (1 << GUARD_BITS);
    const intv lead = max(width_of(AS(long)(abs(sum))) - 1 + unit, (intv)(-126));
    const intv drop = max(lead - 31 - unit, (intv)(0));
    return unless_special(rounded(sum >> LONGS(drop), unit + drop, 23, true),
                          products.special + special_part(c));
}

INLINE floatv step_of_row(floatv c, panels at, const rule *unit) {
    const bool has_halves = unit->kind == CDNA3_FP8;
    aligned_sum products = {(longv)(0), (intv)(EXPONENT_OF_ZERO), (floatv)(0)};
    NOT_UNROLLED for (int k = 0; k < unit->terms << has_halves; k += unit->terms) {
        products = joined(products, add_products(ahead(at, k), unit->terms, FRACTION_BITS,
                                                 (intv)(EXPONENT_OF_ZERO), true));
    }
    return with_sum_so_far(products, c, has_halves);
}

INLINE intv floored(intv value, intv places) { return value >> min(places, (intv)(31)); }

/* The same sum as a whole number and eight bits of fraction, which one float addition rounds. */
INLINE floatv quickly_with_sum_so_far(intv sum, intv own_top, floatv c, bool drops_small_c) {
    const intv top = max(max(own_top, exponent_of(c)), (intv)(-QUICK_EXPONENT));
    const intv below = top - own_top, c_below = top - exponent_of(c);
    const intv significand = (AS(int)(c) & 0x7fffff) | (~is_zero(c) & 0x800000);
    intv start = floored(c < 0.0f ? -2 * significand : 2 * significand, c_below);
    if (drops_small_c) start &= c_below <= FRACTION_BITS + 1;
    const intv whole = floored(sum, below) + start;
    const intv fraction = below < GUARD_BITS
                              ? AS(int)(AS(uint)(sum) << AS(uint)(GUARD_BITS - below))
                              : floored(sum, below - GUARD_BITS);
    intv dropped = (whole ^ whole >> 31) >> FRACTION_BITS;
    UNROLLED for (int places = 1; places < GUARD_BITS; places *= 2)
        dropped |= dropped >> places;
    const intv low = (whole & 255) << GUARD_BITS | (fraction & 255 & ~dropped);
    return (CONVERT(float)(whole & ~255) + CONVERT(float)(low) * 0x1p-8f) *
           powers_of_two(top - FRACTION_BITS);
}

INLINE bool are_ordinary(const floatv c[ROWS]) {
    uintv reach = 0;
    FOR_EACH_ROW (row)
        reach = max(reach, AS(uint)(~is_zero(c[row]) & (exponent_of(c[row]) + QUICK_EXPONENT)));
    return !any(reach > 2 * QUICK_EXPONENT);
}

INLINE bool step_quickly(floatv c[ROWS], panels at, const rule *unit) {
    const bool has_halves = unit->kind == CDNA3_FP8;
    intv sums[ROWS], top[ROWS];
    if (!are_ordinary(c) || !add_products_quickly(sums, top, 0, at, unit->terms, FRACTION_BITS))
        return false;
    if (has_halves) {
        intv odd[ROWS], odd_top[ROWS];
        if (!add_products_quickly(odd, odd_top, 0, ahead(at, unit->terms), unit->terms,
                                  FRACTION_BITS))
            return false;
        FOR_EACH_ROW (row) {
            const intv both = max(top[row], odd_top[row]);
            sums[row] =
                floored(sums[row], both - top[row]) + floored(odd[row], both - odd_top[row]);
            top[row] = both;
        }
    }
    FOR_EACH_ROW (row) c[row] = quickly_with_sum_so_far(sums[row], top[row], c[row], has_halves);
    return true;
}

INLINE void add_run(floatv sums[ROWS], panels at, int depth, const rule *unit) {
    NOT_UNROLLED for (int k = 0; k < depth; k += unit->terms << (unit->kind == CDNA3_FP8)) {
        if (!step_quickly(sums, ahead(at, k), unit)) step_row_by_row(sums, ahead(at, k), unit);
    }
}

#include "gemm/emulation/product.h"
