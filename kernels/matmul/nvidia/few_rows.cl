/* A product of few rows on tensor cores, from sm_80 on. It streams the weights once, straight into
 * registers, as the instruction's taller operand. b's layout is contiguous columns.
 *
 * A group's warps take turns along k, and their sums meet in local memory. The order of k within
 * an instruction does not matter so long as both operands agree, so a lane loads 16 bytes at once.
 */
#define TILE_INDEX uint
#define SWAPS_OPERANDS
#include "arch/nvidia/ampere.h"
#include "arch/nvidia/dependent_launch.h"
#include "matmul/product.h"

#define WARPS (GROUP / 32)
#define DOWN (TILE_ROWS / 8)
#define ACROSS (TILE_COLUMNS / 16)
#define RUNS (2 / ACROSS) /* of 128 bytes, to have eight loads under way */

/* Memory is a fifth faster if eight neighbouring lanes read one whole line. So a lane gets the
 * first half of its own column's run and the second half of its neighbour's, and each has its own
 * sums. */
typedef struct {
    int of[2][DOWN][ACROSS][4];
} both_halves;

INLINE int own_line(void) { return lane_id() / 4; }

/* Beyond b's end it repeats the last codes, which meet zeros. */
INLINE uint4 load_weights(const product *job, tile at, int first_column, int k, int odd) {
    const int place = k + (own_line() % 2 ^ odd) * 64 + lane_id() % 4 * 16;
    return ld_global_nc(b_column(job, at, first_column + own_line() / 2 * 2 + odd) +
                        min(place, job->b_depth - 16));
}

INLINE uint4 load_codes(const product *job, tile at, int first_row, int k) {
    const int row = first_row + own_line(), place = k + lane_id() % 4 * 16;
    const bool exists = place < job->a_depth && RESULT_ROW(at.row + row) < RESULT_ROWS(job);
    __global const uint4 *first = (__global const uint4 *)(a_row(job, at, row) + PLANES * place);
    return exists ? first[PLANES > 1 ? first_row / 8 : 0] : 0;
}

#ifdef PLANE_ROWS
/* The two halves of sixteen int16 codes become their two planes. */
INLINE void split_codes(uint4 codes[PLANES]) {
    const uint8 both = (uint8)(planes_of_four(codes[0].lo), planes_of_four(codes[0].hi),
                               planes_of_four(codes[1].lo), planes_of_four(codes[1].hi));
    codes[0] = both.even, codes[1] = both.odd;
}
#else
#define split_codes(codes)
#endif

INLINE void multiply_runs(both_halves *sums, const product *job, tile at, int k) {
    uint4 weights[RUNS][2 * ACROSS][2], codes[RUNS][2][DOWN];
    UNROLLED for (int run = 0; run < RUNS; run++) {
        UNROLLED for (int i = 0; i < 4 * ACROSS; i++)
            weights[run][i / 2][i % 2] = load_weights(job, at, i / 2 * 8, k + 128 * run, i % 2);
    }
    UNROLLED for (int i = 0; i < 2 * RUNS * DOWN; i++)
        codes[i / DOWN / 2][i / DOWN % 2][i % DOWN] =
            load_codes(job, at, i % DOWN * 8, k + i / DOWN * 64);
    UNROLLED for (int i = 0; i < 2 * RUNS; i++)
        split_codes(codes[i / 2][i % 2]);
    const int4 odd = -(own_line() % 2);
    UNROLLED for (int i = 0; i < RUNS * 2 * ACROSS; i++) {
        const int run = i / 2 / ACROSS, which = i / ACROSS % 2, across = i % ACROSS;
        const uint4 *pairs = weights[run][2 * across];
        const uint4 first = select(pairs[which], pairs[1 - which], odd);
        const uint4 second = select(pairs[2 + which], pairs[3 - which], odd);
        UNROLLED for (int down = 0; down < DOWN; down++) {
            int *fragment = sums->of[which][down][across];
            const uint4 own = codes[run][which][down];
            mma_sync(fragment, (uint4)(first.x, second.x, first.y, second.y), own.lo);
            mma_sync(fragment, (uint4)(first.z, second.z, first.w, second.w), own.hi);
        }
    }
}

KERNEL run(PRODUCT) {
    __local uint partials[WARPS][TILE_ROWS][TILE_COLUMNS + 4] __attribute__((aligned(16)));
    const product job = THIS_PRODUCT;
    griddepcontrol_wait();
    const tile at = tile_at(&job, (uint)get_group_id(0), TILE_ROWS, TILE_COLUMNS);
    const int own =
        min((int)get_local_id(0), TILE_ROWS / PLANES * TILE_COLUMNS / LANES - 1) * LANES;
    const int row = own / TILE_COLUMNS, column = own % TILE_COLUMNS;
    const row_terms for_row = row_terms_at(&job, at, row);
    const column_terms for_columns = column_terms_at(&job, at, column);

    both_halves sums = {0};
    NOT_UNROLLED for (uint k = warp_id() * RUNS * 128; k < job.depth; k += WARPS * RUNS * 128)
        multiply_runs(&sums, &job, at, (int)k);
    UNROLLED for (int i = 0; i < DOWN * ACROSS * 4; i++) {
        const int down = i / 4 / ACROSS, across = i / 4 % ACROSS;
        partials[warp_id()][8 * down + lane_id() % 4 * 2 + i % 2]
                [16 * across + i / 2 % 2 * 8 + own_line()] =
                    (uint)sums.of[0][down][across][i % 4] +
                    (uint)shfl_idx(sums.of[1][down][across][i % 4], lane_id() ^ 4);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (own != get_local_id(0) * LANES) return;
    uintv totals[PLANES] = {0};
    UNROLLED for (int i = 0; i < PLANES * WARPS; i++)
        totals[i / WARPS] +=
            *(__local const uintv *)&partials[i % WARPS][row + i / WARPS * 8][column];
#ifdef PLANE_ROWS
    finish_planes_at(&job, at, row, column, &for_row, &for_columns, AS(int)(totals[0]),
                     AS(int)(totals[1]));
#else
    finish_at(&job, at, row, column, &for_row, &for_columns, AS(int)(totals[0]));
#endif
}
