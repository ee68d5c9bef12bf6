/* Fills the ring through the tensor copy engine. One lane asks for a's boxes and one for b's. */
#pragma once
#include "matmul/nvidia/ring.h"

#define FEED_PARAMETERS
#define FEED_VALUES
#define FEEDERS 2

/* With B_BY_ROWS, a stage of b is boxes side by side, each of 64 columns by 64 values of k. */
#define B_BOXES (B_BY_ROWS ? TILE_COLUMNS / 64 : 1)
#define B_BOX_LINES (B_BY_ROWS ? 64 : TILE_COLUMNS)

INLINE int3 corner_of_b(tile at, int k, int box) {
    return B_BY_ROWS ? (int3)(2 * at.column + 128 * box, k / 2, at.b_batch)
                     : (int3)(k, at.column, at.b_batch);
}

/* `scratch` is 256 bytes of the group's own. The maps are drafted where no stage has landed yet. */
INLINE void feed(const product *job, const division *work, uint shared, __global uchar *scratch) {
    if (warp_id() >= FEEDERS) return;
    const bool feeds_a = warp_id() == 0;
    __global uchar *map = scratch + 128 * warp_id();
    const int3 a_extent = (int3)(job->a_depth, job->rows, job->a_matrices);
    const int3 b_extent =
        (int3)(job->b_depth, B_BY_ROWS ? job->depth : job->columns, job->b_matrices);
    make_tensor_map(map, shared + EXCHANGES + 128 * warp_id(), feeds_a ? job->a : job->b,
                    feeds_a ? a_extent : b_extent, feeds_a ? TILE_ROWS : B_BOX_LINES);
    if (lane_id() != 0) return;
    uint turn = 0;
    FOR_EACH_UNIT (index, work, 0, 1) {
        const unit own = unit_at(job, work, index);
        NOT_UNROLLED for (int k = own.first; k < own.end; k += STAGE_DEPTH, turn++) {
            const uint stage = stage_of(shared, turn), landed = filled(shared, turn);
            barrier_wait(emptied(shared, turn), lap_parity(turn) ^ 1);
            barrier_expect_bytes(landed, feeds_a ? A_SIZE : B_SIZE);
            if (feeds_a) {
                request_box(stage, map, (int3)(k, own.at.row, own.at.a_batch), landed);
                continue;
            }
            UNROLLED for (int box = 0; box < B_BOXES; box++) {
                request_box(stage + A_SIZE + box * (B_SIZE / B_BOXES), map,
                            corner_of_b(own.at, k, box), landed);
            }
        }
    }
}
