/* What both kernels of the Hadamard rotation share. csrc/ops/quantize/hadamard.h has the idea.
 *
 * They work on *units* of 16 values. A block that is shorter than that has a unit to itself. */
#pragma once
#include "quantize/smoothing.h"

#define UNIT 16

/* `blocks` counts the whole blocks of all rows. */
#define ROTATION \
    INPUT(STORED(FLOAT), x), OUTPUT(float, result), INPUT(float, divisors), long blocks, \
        long width, int size_log2, int inverse, float factor

#define SIGN_BIT 0x80000000u

/* Rudin and Shapiro's signs, for four places of a block from a multiple of 4 on. */
INLINE uint4 signs_of_four(uint place) {
    const uint first = popcount(place & place >> 1) << 31, third = first ^ (place << 29 & SIGN_BIT);
    return (uint4)(first, first, third, third ^ SIGN_BIT);
}

INLINE uint16 signs_of_unit(uint place) {
    const uint4 low = signs_of_four(0), high = signs_of_four(4);
    const uint first = popcount(place & place >> 1) << 31, ninth = first ^ (place << 27 & SIGN_BIT);
    return (uint16)(low ^ first, high ^ first, low ^ ninth, high ^ ninth ^ SIGN_BIT);
}

INLINE float16 with_signs(float16 values, uint16 signs) {
    return as_float16(as_uint16(values) ^ signs);
}

/* The first `stages` stages on a unit. The upper of each pair is negated, and then both add. */
INLINE float16 butterflies(float16 v, int stages) {
    const uint16 lane = (uint16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    if (stages > 0) v = v.s1032547698badcfe + with_signs(v, lane << 31);
    if (stages > 1) v = v.s23016745ab89efcd + with_signs(v, lane >> 1 << 31);
    if (stages > 2) v = v.s45670123cdef89ab + with_signs(v, lane >> 2 << 31);
    if (stages > 3) v = v.s89abcdef01234567 + with_signs(v, lane >> 3 << 31);
    return v;
}

/* A row's last block also answers for the values that are left over, in a second turn. */
typedef struct {
    long row_start;
    long first, second; /* the columns at which its turns begin */
    long spare;         /* where the values begin that only the second turn reads */
    int left_over;
} block_place;

INLINE block_place place_of_block(long block, long width, int size_log2, int inverse) {
    const long per_row = width >> size_log2, row = per_row == 1 ? block : block / per_row;
    const long start = (block - row * per_row) << size_log2, end = start + (1L << size_log2);
    const int left_over = (width - end) >> size_log2 ? 0 : (int)(width - end);
    const long shifted = start + left_over;
    const block_place place = {row * width, inverse ? shifted : start, inverse ? start : shifted,
                               inverse ? start : end, left_over};
    return place;
}
