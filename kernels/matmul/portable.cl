/* Plain OpenCL C 1.2 with no local memory and any group size. An item computes 4 x 16 results.
 * b's layout is panels of 16 columns, one k at a time. */
#include "matmul/product.h"

KERNEL run(PRODUCT) {
    const product job = THIS_PRODUCT;
    const long index = (long)get_group_id(0) * GROUP + (long)get_local_id(0);
    if (index >= tile_count(&job, TILE_ROWS, TILE_COLUMNS)) return;
    const tile at = tile_at(&job, index, TILE_ROWS, TILE_COLUMNS);

    __global const STORED(B) *panel = (__global const STORED(B) *)b_column(&job, at, 0);
    __global const STORED(A) *rows[TILE_ROWS];
    uint16 sums[TILE_ROWS];
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        rows[row] = (__global const STORED(A) *)a_row(&job, at, row);
        sums[row] = 0;
    }
    for (int k = 0; k < job.a_depth; k++) {
        const int16 weights = convert_int16(vload16(k, panel));
        UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
            sums[row] += as_uint16(weights * (int)rows[row][k]);
        }
    }
    const column_terms columns = column_terms_at(&job, at, 0);
    NOT_UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        const row_terms terms = row_terms_at(&job, at, row);
        finish_at(&job, at, row, 0, &terms, &columns, as_int16(sums[row]));
    }
}
