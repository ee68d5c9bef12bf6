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

INLINE void add_all_rows(aligned_sum found[ROWS], panels at, int terms) {
    const intv none = EXPONENT_OF_ZERO;
    intv sums[ROWS], top[ROWS];
    if (add_products_quickly(sums, top, 0, at, terms, FRACTION_BITS)) {
        FOR_EACH_ROW (row) {
            const aligned_sum quick = {LONGS(sums[row]), top[row], (floatv)(0)};
            found[row] = quick;
        }
        return;
    }
    aligned_sum held[ROWS]; /* only constant indices keep the others in registers */
    NOT_UNROLLED for (int row = 0; row < ROWS; row++)
        held[row] = add_products(in_row(at, row), terms, FRACTION_BITS, none, true);
    FOR_EACH_ROW (row) found[row] = held[row];
}

INLINE void add_run(floatv sums[ROWS], panels at, int depth, const rule *unit) {
    const bool has_halves = unit->kind == CDNA3_FP8;
    aligned_sum even[ROWS], last[ROWS];
    NOT_UNROLLED for (int k = 0; k < depth; k += unit->terms) {
        add_all_rows(last, ahead(at, k), unit->terms);
        if (has_halves && (k & unit->terms) == 0) {
            FOR_EACH_ROW (row) even[row] = last[row];
            continue;
        }
        FOR_EACH_ROW (row) {
            if (has_halves) last[row] = joined(even[row], last[row]);
            sums[row] = with_sum_so_far(last[row], sums[row], has_halves);
        }
    }
}

#include "gemm/emulation/product.h"
