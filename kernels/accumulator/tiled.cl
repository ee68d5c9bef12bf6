/* One product at a time, for GPUs. 16 x 16 items share a tile, and each holds 4 x 4 accumulators.
 * Codes lose their zero points on the way into local memory. b's columns are contiguous. */
#include "accumulator/product.h"

#define DEPTH 16
#define PITCH (64 + 4) /* against bank conflicts */

/* Four values of k for one row or column. Those beyond K are 0, which changes no accumulator. */
INLINE void stash(__local int *to, __global const uchar *line, int first, int depth, int flip,
                  int zero_point) {
    UNROLLED for (int i = 0; i < 4; i++)
        to[i * PITCH] = first + i < depth ? (line[first + i] ^ flip) - (zero_point ^ flip) : 0;
}

KERNEL run(PRODUCT, ZERO_POINTS, RULE) {
    __local int a_values[DEPTH][PITCH] __attribute__((aligned(16)));
    __local int b_values[DEPTH][PITCH] __attribute__((aligned(16)));
    const product job = THIS_PRODUCT;
    const rule by = THIS_RULE;
    const tile at = tile_at(&job, (long)get_group_id(0), TILE_ROWS, TILE_COLUMNS);
    const int item = (int)get_local_id(0);
    const int line = item / 4, quarter = item % 4 * 4;   /* what it loads */
    const int top = item / 16 * 4, left = item % 16 * 4; /* what it sums */
    const int row_zero = row_zero_point(&job, at, PARAMETER_OF(a_zero), line);
    const int column_zero = value_at_uchar(PARAMETER_OF(b_zero), (long)at.batch * job.columns +
                                                                     column_within(&job, at, line));
    __global const uchar *a_line = a_row(&job, at, line), *b_line = b_column(&job, at, line);

    accumulator held[4];
    held[0] = held[1] = held[2] = held[3] = starting_at(&job, &by, at, left);
    for (int k = 0, taken = 0; k < job.depth; k += DEPTH) {
        stash(&a_values[quarter][line], a_line, k + quarter, job.depth, flips.x, row_zero);
        stash(&b_values[quarter][line], b_line, k + quarter, job.depth, flips.y, column_zero);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int step = 0; step < DEPTH; step++) {
            const int4 inputs = *(__local const int4 *)&a_values[step][top];
            const int4 weights = *(__local const int4 *)&b_values[step][left];
            add_products(&held[0], &by, weights * inputs.x);
            add_products(&held[1], &by, weights * inputs.y);
            add_products(&held[2], &by, weights * inputs.z);
            add_products(&held[3], &by, weights * inputs.w);
            if (completes_block(&by, &taken)) {
                UNROLLED for (int row = 0; row < 4; row++)
                    end_block(&held[row], &by);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    UNROLLED for (int row = 0; row < 4; row++)
        store_at(&job, &by, at, top + row, left, held[row]);
}
