/* Blackwell's instruction for FP4 with block scales. A term is the exact sum of 16 products times
 * both scales, and has the scales' exponent. */
#include "gemm/emulation/terms.h"

#define BLOCK 16
#define BLOCKS 4

INLINE floatv step_of_row(floatv c, panels at, const rule *unit) {
    intv quarters[BLOCKS], exponents[BLOCKS];
    intv top = is_zero(c) ? (intv)(unit->floor) : exponent_of(c), flags = 0;
    UNROLLED for (int block = 0; block < BLOCKS; block++) {
        floatv sum = 0, size = 0;
        _Pragma("unroll 4") for (int k = block * BLOCK; k < (block + 1) * BLOCK; k++) {
#pragma OPENCL FP_CONTRACT ON
            sum += a_float(at, k) * b_floats(at, k);
            size += fabs(a_float(at, k)) * fabs(b_floats(at, k));
        }
        const int a = a_word(at, block * BLOCK);
        const intv b = b_words(at, block * BLOCK);
        quarters[block] = INTS(((a ^ b) & NEGATIVE) != 0 ? sum * -4.0f : sum * 4.0f);
        exponents[block] = (a + b) >> EXPONENT_SHIFT;
        top = size > 0.0f ? max(top, exponents[block]) : top;
        flags |= a | b;
    }
    longv sum = 0;
    UNROLLED for (int block = 0; block < BLOCKS; block++) {
        /* A scale has three bits of fraction at most. */
        const intv scales = (a_word(at, block * BLOCK) & SIGNIFICAND) *
                                (b_words(at, block * BLOCK) & SIGNIFICAND) >>
                            2 * (POINT - 3);
        const longv term = LONGS(AS(int)(abs(quarters[block])) * scales)
                           << (unit->fraction_bits - 8);
        sum += with_sign(shifted_down(term, top - exponents[block]), quarters[block] >> 31);
    }
    return with_start(sum, top, (flags & NOT_FINITE) != 0 ? (floatv)(NAN) : (floatv)(0), c, unit);
}

INLINE void add_run(floatv sums[ROWS], panels at, int depth, const rule *unit) {
    NOT_UNROLLED for (int k = 0; k < depth; k += BLOCK * BLOCKS) {
        fetch_ahead(ahead(at, k), BLOCK * BLOCKS);
        NOT_UNROLLED for (int row = 0; row < ROWS; row++)
            sums[row] = step_of_row(sums[row], in_row(ahead(at, k), row), unit);
    }
}

#include "gemm/emulation/product.h"
