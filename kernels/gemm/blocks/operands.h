/* One item's view of a product in blocks of TILE_ROWS x TILE_COLUMNS x RUN. It reads no cell that
 * lies beyond a matrix, since the library's own reshapes leave rubbish in those. */
#pragma once
#include "gemm/blocks/layout.h"
#include "matmul/product.h"

#define BLOCK_PRODUCT PRODUCT, LAYOUT(a), LAYOUT(b), LAYOUT(result), int2 code_offsets

typedef struct {
    tile at;
    __global const STORED(A) *rows[TILE_ROWS];
    __global const STORED(B) *first_column;
    int columns; /* that exist; at least one */
} block;

/* Blocks, or squares of `side` x `side` of them, follow each other along rows. */
INLINE tile tile_in_rows(const product *job, long index, int side) {
    const long across = divide_up(job->columns, side * TILE_COLUMNS);
    const long down = divide_up(job->rows, side * TILE_ROWS);
    return tile_in((int)(index / (across * down)), (int)(index / across % down) * side * TILE_ROWS,
                   (int)(index % across) * side * TILE_COLUMNS, job);
}

/* A block that lies beyond the result reads the last one's columns. */
INLINE block block_at(const product *job, const layout *a, const layout *b, tile at) {
    block found;
    found.at = at;
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        found.rows[row] = (__global const STORED(A) *)job->a +
                          line_offset(a, at.a_batch, row_within(job, at, row), TILE_ROWS);
    }
    const int column = min(at.column, (job->columns - 1) / TILE_COLUMNS * TILE_COLUMNS);
    found.first_column =
        (__global const STORED(B) *)job->b + line_offset(b, at.b_batch, column, TILE_COLUMNS);
    found.columns = min(job->columns - column, TILE_COLUMNS);
    return found;
}

INLINE VECTOR(STORED(B)) read_columns(const block *own, const layout *b, long offset) {
    __global const STORED(B) *first = own->first_column + offset;
    if (TILE_COLUMNS == LANES && b->line_step == 1 && own->columns == LANES) return VLOAD(0, first);
    STORED(B) lanes[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        lanes[lane] = lane < TILE_COLUMNS ? first[min(lane, own->columns - 1) * b->line_step] : 0;
    }
    return VLOAD(0, lanes);
}

INLINE void finish_block(const product *job, const block *own, const layout *result,
                         const intv sums[TILE_ROWS]) {
    const tile at = own->at;
    if (at.column >= job->columns) return;
    const column_terms columns =
        load_column_terms(&job->stage, at.batch, at.column, 0, own->columns);
    NOT_UNROLLED for (int row = 0; row < TILE_ROWS && at.row + row < job->rows; row++) {
        const row_terms terms = row_terms_at(job, at, row);
        finish(&job->stage, &terms, &columns, sums[row],
               line_offset(result, at.batch, at.row + row, TILE_ROWS) + at.column, own->columns);
    }
}
