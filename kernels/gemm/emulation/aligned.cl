/* NVIDIA's tensor cores, and units of a user's own. The sum so far is one more term of each step.
 */
#include "gemm/emulation/aligned_sums.h"

INLINE floatv step_of_row(floatv c, panels at, const rule *unit) {
    const intv floor = unit->floor, exponent = exponent_of(c);
    const aligned_sum products = add_products(at, unit->terms, unit->fraction_bits,
                                              is_zero(c) ? floor : max(exponent, floor), false);
    return with_start(products.sum, products.top, products.special, c, unit);
}

/* A CPU has no such conversion, so it corrects the nearest float. */
INLINE intv bits_toward_zero(intv sum) {
#if ON_CPU
    const floatv nearest = CONVERT(float)(sum);
    const intv bits = AS(int)(nearest);
    return INTS(fabs(nearest)) > max(sum, -sum) ? bits - 1 : bits;
#else
    return AS(int)(JOIN(CONVERT(float), _rtz)(sum));
#endif
}

INLINE void take_step(floatv c[ROWS], panels at, const rule *unit) {
    intv sums[ROWS], top[ROWS];
    if (suits_int32(unit) && !unit->to_nearest &&
        add_products_quickly(sums, top, c, at, unit->terms, unit->fraction_bits)) {
        FOR_EACH_ROW (row) {
            const intv kept = bits_toward_zero(sums[row]) & -(1 << (23 - unit->result_bits));
            c[row] = AS(float)(kept) * powers_of_two(top[row] - unit->fraction_bits);
        }
        return;
    }
    step_row_by_row(c, at, unit);
}

/* mma.sync sums FP8 in two steps from zero, and then adds the sum so far as any float is added. */
INLINE void add_run(floatv sums[ROWS], panels at, int depth, const rule *unit) {
    const bool is_widened = unit->kind == WIDENED_FP8;
    const int length = is_widened ? 2 * unit->terms : depth;
    NOT_UNROLLED for (int first = 0; first < depth; first += length) {
        floatv c[ROWS];
        FOR_EACH_ROW (row) c[row] = is_widened ? (floatv)(0) : sums[row];
        NOT_UNROLLED for (int k = 0; k < length; k += unit->terms)
            take_step(c, ahead(at, first + k), unit);
        FOR_EACH_ROW (row) sums[row] = is_widened ? sums[row] + c[row] : c[row];
    }
}

#include "gemm/emulation/product.h"
