/* OpenCL C 1.2, tiled through local memory for any GPU. 16 x 16 items share a 64 x 64 tile, and
 * each holds 4 x 4 sums. In local memory k is the slow axis of both operands. */
#include "matmul/product.h"

#define DEPTH 16
#define PITCH 68 /* against bank conflicts */

INLINE float4 read_floats(__global const uchar *line, int first, int length) {
    return LOAD_FLOATS(A, (__global const STORED(A) *)line + first, length - first);
}

/* Four values of k from one line. */
INLINE void stash_down(__local float *place, float4 values) {
    place[0] = values.x;
    place[PITCH] = values.y;
    place[2 * PITCH] = values.z;
    place[3 * PITCH] = values.w;
}

INLINE void stash_b(__local float *tiles, const product *job, tile at, int k, int item) {
#if B_BY_ROWS
    const int step = item / 16, column = item % 16 * 4;
    const float4 values = k + step < job->depth ? read_floats(b_row(job, at, k + step),
                                                              at.column + column, job->columns)
                                                : (float4)(0);
    vstore4(values, 0, tiles + step * PITCH + column);
#else
    const int step = item % 4 * 4, column = item / 4;
    stash_down(tiles + step * PITCH + column,
               read_floats(b_column(job, at, column), k + step, job->depth));
#endif
}

KERNEL run(PRODUCT) {
    __local float a_tiles[DEPTH * PITCH] __attribute__((aligned(16)));
    __local float b_tiles[DEPTH * PITCH] __attribute__((aligned(16)));
    const product job = THIS_PRODUCT;
    const tile at = tile_at(&job, (long)get_group_id(0), TILE_ROWS, TILE_COLUMNS);
    const int item = (int)get_local_id(0), row = item / 16 * 4, column = item % 16 * 4;

    float4 first = 0, second = 0, third = 0, fourth = 0;
    for (int k = 0; k < job.depth; k += DEPTH) {
        stash_down(a_tiles + item % 4 * 4 * PITCH + item / 4,
                   read_floats(a_row(&job, at, item / 4), k + item % 4 * 4, job.depth));
        stash_b(b_tiles, &job, at, k, item);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int step = 0; step < DEPTH; step++) {
#pragma OPENCL FP_CONTRACT ON
            const float4 a = *(__local const float4 *)(a_tiles + step * PITCH + row);
            const float4 b = *(__local const float4 *)(b_tiles + step * PITCH + column);
            first += a.x * b;
            second += a.y * b;
            third += a.z * b;
            fourth += a.w * b;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    const float4 sums[4] = {first, second, third, fourth};
    const column_terms columns = column_terms_at(&job, at, column);
    NOT_UNROLLED for (int i = 0; i < 4; i++) {
        const row_terms terms = row_terms_at(&job, at, row + i);
        finish_at(&job, at, row + i, column, &terms, &columns, as_int4(sums[i]));
    }
}
