/* For Mali, whose local memory is only cached global memory, and whose items have 64 registers: an
 * item holds 4 x 4 sums, and reads its operands straight from global memory, 16 codes at a time. */
#pragma once
#define HELD_ROWS 4
#include "matmul/a_shift.h"
#include "matmul/held_rows.h"

typedef struct {
    uint of[4];
} four_words;

INLINE four_words split_words(uint4 words) {
    const four_words split = {{words.x, words.y, words.z, words.w}};
    return split;
}

/* Beyond the row's end it repeats the last codes, which meet b's padding. */
INLINE four_words read_row(const product *job, tile at, int row, int k) {
    __global const uchar *codes = a_row(job, at, row) + min(k, job->a_depth - 16);
    return split_words(shifted(*(__global const uint4 *)codes));
}

INLINE four_words read_column(const product *job, tile at, int column, int k) {
    return split_words(*(__global const uint4 *)(b_column(job, at, column) + k));
}
