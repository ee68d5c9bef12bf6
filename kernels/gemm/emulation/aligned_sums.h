/* The sum that tensor cores are built on. Every product is cut, toward zero, to a whole number of
 * 2**(top - fraction_bits), where top is the greatest exponent. Those integers are added exactly.
 *
 * There are two ways to the same integers. `add_products` shifts significands, and takes anything.
 * `add_products_quickly` lets float multiplications, which are exact here, do the shifting. It
 * declines NaN, infinities, exponents near float32's limits, and sums beyond int32. */
#pragma once
#include "gemm/emulation/terms.h"

#define QUICK_EXPONENT 90 /* the greatest magnitude of a top that the quick way takes */

typedef struct {
    longv sum;
    intv top;
    floatv special;
} aligned_sum;

INLINE intv product_exponents(panels at, int k) {
    return (a_word(at, k) + b_words(at, k)) >> EXPONENT_SHIFT;
}

INLINE intv product_significands(panels at, int k) {
    return (a_word(at, k) & SIGNIFICAND) * (b_words(at, k) & SIGNIFICAND);
}

/* On some chips a single product `overflows` from 2**128 up. */
INLINE floatv special_products(panels at, int terms, bool overflows) {
    floatv special = 0;
    NOT_UNROLLED for (int k = 0; k < terms; k++) {
        const floatv product = class_of((intv)(a_word(at, k))) * class_of(b_words(at, k));
        const intv lead = product_exponents(at, k) + (product_significands(at, k) >> 2 * POINT + 1);
        special += overflows ? (lead > 127 ? product * INFINITY : product) : product;
    }
    return special;
}

INLINE aligned_sum add_products(panels at, int terms, int fraction_bits, intv top, bool overflows) {
    intv flags = 0;
    NOT_UNROLLED for (int k = 0; k < terms; k++) {
        top = max(top, product_exponents(at, k));
        flags |= a_word(at, k) | b_words(at, k);
    }
    aligned_sum found = {(longv)(0), top, (floatv)(0)};
    NOT_UNROLLED for (int k = 0; k < terms; k++) {
        const longv term = shifted_down(LONGS(product_significands(at, k)) << (60 - 2 * POINT),
                                        top - product_exponents(at, k) + 60 - fraction_bits);
        found.sum += with_sign(term, ((a_word(at, k) ^ b_words(at, k)) & NEGATIVE) != 0);
    }
    if (any((flags & NOT_FINITE) != 0 | top >= 127))
        found.special = special_products(at, terms, overflows);
    return found;
}

INLINE floatv powers_of_two(intv exponents) { return AS(float)(AS(uint)(exponents + 127) << 23); }

INLINE bool suits_int32(const rule *unit) {
    return unit->fraction_bits <= 28 && (long)unit->terms << unit->fraction_bits <= 1l << 32;
}

/* Unless it is null, `start` is one more term of each sum. */
INLINE bool add_products_quickly(intv sums[ROWS], intv top[ROWS], const floatv *start, panels at,
                                 int terms, int fraction_bits) {
    fetch_ahead(at, terms);
    const int none = EXPONENT_OF_ZERO * (1 << EXPONENT_SHIFT);
    FOR_EACH_ROW (row) {
        top[row] = none;
        if (start) {
            const intv exponent = (AS(int)(start[row]) >> 7 & 0xff0000) - (127 << EXPONENT_SHIFT);
            top[row] = is_zero(start[row]) ? top[row] : exponent;
        }
    }
    _Pragma("unroll 4") for (int k = 0; k < terms; k++) {
        const int4 a = vload_rows(at, 2 * k);
        const int words[ROWS] = {a.x, a.y, a.z, a.w};
        FOR_EACH_ROW (row) top[row] = max(top[row], words[row] + b_words(at, k));
    }
    floatv scale[ROWS], rough[ROWS];
    uintv reach = 0;
    FOR_EACH_ROW (row) {
        top[row] >>= EXPONENT_SHIFT;
        const intv used = top[row] < EXPONENT_OF_ZERO / 2 ? (intv)(0) : top[row];
        reach = max(reach, AS(uint)(used + QUICK_EXPONENT));
        scale[row] = powers_of_two(fraction_bits - used);
        if (start) top[row] = used; /* its sum is 0, in any unit that is a float */
        rough[row] = start ? start[row] * scale[row] : (floatv)(0);
        sums[row] = INTS(rough[row]);
    }
    _Pragma("unroll 4") for (int k = 0; k < terms; k++) {
        const float4 a = as_float4(vload_rows(at, 2 * k + 1));
        const float values[ROWS] = {a.x, a.y, a.z, a.w};
        FOR_EACH_ROW (row) {
            const floatv term = values[row] * b_floats(at, k) * scale[row];
            sums[row] = AS(int)(AS(uint)(sums[row]) + AS(uint)(INTS(term)));
            rough[row] += term;
        }
    }
    uintv largest = 0;
    FOR_EACH_ROW (row) largest = max(largest, AS(uint)(fabs(rough[row])));
    return !any(reach > 2 * QUICK_EXPONENT | largest > as_uint(0x1.fp30f));
}

/* The rule's own file defines it, for any values. */
INLINE floatv step_of_row(floatv c, panels at, const rule *unit);

INLINE void step_row_by_row(floatv c[ROWS], panels at, const rule *unit) {
    floatv held[ROWS]; /* only constant indices keep c in registers */
    FOR_EACH_ROW (row) held[row] = c[row];
    NOT_UNROLLED for (int row = 0; row < ROWS; row++)
        held[row] = step_of_row(held[row], in_row(at, row), unit);
    FOR_EACH_ROW (row) c[row] = held[row];
}
