/* One product at a time, for CPUs and for skinny products. An item holds TILE_ROWS rows of
 * accumulators, a vector to a row. */
#include "accumulator/product.h"

#ifdef B_BY_ROWS
#include "matmul/unpacked.h"
#define READ_B read_unpacked
#else /* b's layout is panels of 16 columns, one k at a time */
#define READ_B(job, at, k) vload16(k, b_column(job, at, 0))
#endif

KERNEL run(PRODUCT, ZERO_POINTS, RULE) {
    const product job = THIS_PRODUCT;
    const rule by = THIS_RULE;
    const long index = (long)get_global_id(0);
    if (index >= tile_count(&job, TILE_ROWS, TILE_COLUMNS)) return;
    const tile at = tile_at(&job, index, TILE_ROWS, TILE_COLUMNS);

    __global const uchar *rows[TILE_ROWS];
    const intv column_zeros = flipped(column_zero_points(&job, at, PARAMETER_OF(b_zero)), flips.y);
    const accumulator start = starting_at(&job, &by, at, 0);
    int row_zeros[TILE_ROWS];
    accumulator held[TILE_ROWS];
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        rows[row] = a_row(&job, at, row);
        row_zeros[row] = row_zero_point(&job, at, PARAMETER_OF(a_zero), row) ^ flips.x;
        held[row] = start;
    }
    for (int k = 0, taken = 0; k < job.depth; k++) {
        const intv weights = flipped(READ_B(&job, at, k), flips.y) - column_zeros;
        UNROLLED for (int row = 0; row < TILE_ROWS; row++)
            add_products(&held[row], &by, weights * ((rows[row][k] ^ flips.x) - row_zeros[row]));
        if (completes_block(&by, &taken)) {
            UNROLLED for (int row = 0; row < TILE_ROWS; row++)
                end_block(&held[row], &by);
        }
    }
    UNROLLED for (int row = 0; row < TILE_ROWS; row++)
        store_at(&job, &by, at, row, 0, held[row]);
}
