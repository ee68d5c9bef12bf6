/* For Mali, whose local memory is only cached global memory, and whose items have 64 registers: an
 * item holds 4 x 4 sums, and reads its operands straight from global memory, 16 codes at a time. */
#pragma once
#define HELD_ROWS 4
#include "common/a_shift.h"
#include "matmul/held_rows.h"

/* Beyond the row's end it repeats the last codes, which meet b's padding. */
INLINE void read_row(uint words[4], const product *job, tile at, int row, int k) {
    __global const uchar *codes = a_row(job, at, row) + min(k, job->a_depth - 16);
    vstore4(shifted(*(__global const uint4 *)codes), 0, words);
}

INLINE void read_column(uint words[4], const product *job, tile at, int column, int k) {
    vstore4(*(__global const uint4 *)(b_column(job, at, column) + k), 0, words);
}
