/* A skinny product of floats, on any device. An item computes TILE_ROWS x LANES results.
 *
 * It sums in the order of the kernel that it stands in for, so that a result's bits do not depend
 * on the shape of the call: each slice of k in order and from zero, and then the slices. */
#include "matmul/unpacked.h"

INLINE void sum_slice(floatv sums[TILE_ROWS], const product *job, tile at, int first, int end) {
    __global const STORED(A) *rows[TILE_ROWS];
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        rows[row] = (__global const STORED(A) *)a_row(job, at, row);
        sums[row] = 0;
    }
    for (int k = first; k < end; k++) {
#pragma OPENCL FP_CONTRACT ON
        const floatv weights = WIDEN(A)(read_unpacked(job, at, k));
        UNROLLED for (int row = 0; row < TILE_ROWS; row++)
            sums[row] += WIDEN_ONE(A)(rows[row][k]) * weights;
    }
}

KERNEL run(PRODUCT, long slice) {
    const product job = THIS_PRODUCT;
    const long index = (long)get_global_id(0);
    if (index >= tile_count(&job, TILE_ROWS, TILE_COLUMNS)) return;
    const tile at = tile_at(&job, index, TILE_ROWS, TILE_COLUMNS);

    intv totals[TILE_ROWS]; /* K is never 0 here */
    for (long k = 0; k < job.depth; k += slice) {
        floatv sums[TILE_ROWS];
        sum_slice(sums, &job, at, (int)k, (int)min(k + slice, (long)job.depth));
        UNROLLED for (int row = 0; row < TILE_ROWS; row++)
            totals[row] = AS(int)(k ? AS(float)(totals[row]) + sums[row] : sums[row]);
    }
    finish_tile(&job, at, totals);
}
