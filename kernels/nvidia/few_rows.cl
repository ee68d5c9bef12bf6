/* A product of few rows on tensor cores, from sm_80 on. It streams the weights once, straight into
 * registers, as the instruction's taller operand. b's layout is contiguous columns.
 *
 * A group's warps take turns along k, and their sums meet in local memory. The order of k within
 * an instruction does not matter so long as both operands agree, so a lane loads 16 bytes at once.
 */
#define TILE_INDEX uint
#define SWAPS_OPERANDS
#include "matmul/product.h"
#include "nvidia/ampere.h"

#define WARPS (GROUP / 32)
#define DOWN (TILE_ROWS / 8)
#define ACROSS (TILE_COLUMNS / 16)
#ifndef RUNS
#define RUNS (4 / ACROSS) /* of 64 bytes, to have eight loads under way */
#endif

INLINE void multiply_runs(int sums[DOWN][ACROSS][4], const product *job, tile at, int k) {
    const int line = lane_id() / 4;
    uint4 weights[RUNS][ACROSS * 2], codes[RUNS][DOWN];
    UNROLLED for (int run = 0; run < RUNS; run++) {
        const int own = k + 64 * run + lane_id() % 4 * 16;
        /* Beyond either operand's end the codes are zeros. */
        UNROLLED for (int i = 0; i < ACROSS * 2; i++)
            weights[run][i] =
                load_streaming(b_column(job, at, 8 * i + line) + min(own, job->b_depth - 16));
        UNROLLED for (int i = 0; i < DOWN; i++) {
            const bool exists = own < job->a_depth && at.row + 8 * i + line < job->rows;
            codes[run][i] =
                exists ? *(__global const uint4 *)(a_row(job, at, 8 * i + line) + own) : 0;
        }
    }
    UNROLLED for (int i = 0; i < RUNS * DOWN * ACROSS; i++) {
        const int run = i / (DOWN * ACROSS), down = i / ACROSS % DOWN, across = i % ACROSS;
        const uint4 first = weights[run][2 * across], second = weights[run][2 * across + 1];
        multiply_fragment(sums[down][across], (uint4)(first.x, second.x, first.y, second.y),
                          codes[run][down].lo);
        multiply_fragment(sums[down][across], (uint4)(first.z, second.z, first.w, second.w),
                          codes[run][down].hi);
    }
}

KERNEL run(PRODUCT) {
    __local uint parts[WARPS][TILE_ROWS][TILE_COLUMNS + 4] __attribute__((aligned(16)));
    const product job = THIS_PRODUCT;
    const tile at = tile_at(&job, (uint)get_group_id(0), TILE_ROWS, TILE_COLUMNS);
    const int own = min((int)get_local_id(0), TILE_ROWS * TILE_COLUMNS / LANES - 1) * LANES;
    const int row = own / TILE_COLUMNS, column = own % TILE_COLUMNS;
    const row_terms for_row = row_terms_at(&job, at, row);
    const column_terms for_columns = column_terms_at(&job, at, column);

    int sums[DOWN][ACROSS][4] = {0};
    NOT_UNROLLED for (uint k = warp_id() * RUNS * 64; k < job.depth; k += WARPS * RUNS * 64)
        multiply_runs(sums, &job, at, (int)k);
    UNROLLED for (int i = 0; i < DOWN * ACROSS * 4; i++) {
        const int down = i / 4 / ACROSS, across = i / 4 % ACROSS;
        parts[warp_id()][8 * down + lane_id() % 4 * 2 + i % 2]
             [16 * across + i / 2 % 2 * 8 + lane_id() / 4] = (uint)sums[down][across][i % 4];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (own != get_local_id(0) * LANES) return;
    uintv total = 0;
    UNROLLED for (int warp = 0; warp < WARPS; warp++)
        total += *(__local const uintv *)&parts[warp][row][column];
    finish_at(&job, at, row, column, &for_row, &for_columns, AS(int)(total));
}
