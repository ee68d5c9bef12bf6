/* How a skinny product reads b, which is dense by rows if B_BY_ROWS and otherwise by columns. See
 * csrc/ops/common/skinny.h. */
#pragma once
#include "matmul/product.h"

/* The tile's LANES columns at one k. Lanes beyond the matrix may hold anything. */
INLINE VECTOR(STORED(B)) read_unpacked(const product *job, tile at, int k) {
#if B_BY_ROWS
    __global const STORED(B) *first = (__global const STORED(B) *)b_row(job, at, k) + at.column;
    /* A CPU reads a whole vector sooner than a part of one, so it stops only at the end of b. */
    __global const uchar *end = job->b + job->b_matrices * job->b_matrix_size;
    return READ(STORED(B))(first, ON_CPU ? (__global const STORED(B) *)end - first
                                         : job->columns - at.column);
#else
    STORED(B) lanes[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = ((__global const STORED(B) *)b_column(job, at, lane))[k];
    return VLOAD(0, lanes);
#endif
}

/* For a tile of one vector's width. */
INLINE void finish_tile(const product *job, tile at, const intv sums[TILE_ROWS]) {
    const column_terms columns = column_terms_at(job, at, 0);
    NOT_UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        const row_terms terms = row_terms_at(job, at, row);
        finish_at(job, at, row, 0, &terms, &columns, sums[row]);
    }
}
