/* The producer for matrices: it fills the ring by TMA loads. The tensor memory accelerator copies a
 * whole box of a matrix for one instruction, and makes zeros of what lies beyond the edges. So one
 * lane is enough to load a, and one to load b. */
#pragma once
#include "matmul/nvidia/ring.h"

#define PRODUCER_PARAMETERS
#define PRODUCER_ARGUMENTS
#define PRODUCER_ITEMS 2

/* With B_BY_ROWS, b's share of a ring slot is boxes side by side, each of 64 columns by 64 values
 * of k. */
#define B_BOXES (B_BY_ROWS ? TILE_COLUMNS / 64 : 1)
#define B_BOX_LINES (B_BY_ROWS ? 64 : TILE_COLUMNS)

INLINE int3 corner_of_b(tile at, int k, int box) {
    return B_BY_ROWS ? (int3)(2 * at.column + 128 * box, k / 2, at.b_batch)
                     : (int3)(k, at.column, at.b_batch);
}

/* `scratch` is 256 bytes of the group's own. The maps are drafted where no load has landed yet. */
INLINE void produce(const product *job, const division *work, uint shared,
                    __global uchar *scratch) {
    if (warp_id() >= PRODUCER_ITEMS) return;
    const bool loads_a = warp_id() == 0;
    __global uchar *map = scratch + 128 * warp_id();
    const int3 a_extent = (int3)(job->a_depth, job->rows, job->a_matrices);
    const int3 b_extent =
        (int3)(job->b_depth, B_BY_ROWS ? job->depth : job->columns, job->b_matrices);
    make_tensor_map(map, shared + EXCHANGES + 128 * warp_id(), loads_a ? job->a : job->b,
                    loads_a ? a_extent : b_extent, loads_a ? TILE_ROWS : B_BOX_LINES);
    if (lane_id() != 0) return;
    uint turn = 0;
    FOR_EACH_UNIT (index, work, 0, 1) {
        const unit own = unit_at(job, work, index);
        NOT_UNROLLED for (int k = own.first; k < own.end; k += SLOT_DEPTH, turn++) {
            const uint slot = ring_slot_of(shared, turn), landed = filled(shared, turn);
            mbarrier_wait(emptied(shared, turn), lap_parity(turn) ^ 1);
            mbarrier_expect_tx(landed, loads_a ? A_SIZE : B_SIZE);
            if (loads_a) {
                tma_load(slot, map, (int3)(k, own.at.row, own.at.a_batch), landed);
                continue;
            }
            UNROLLED for (int box = 0; box < B_BOXES; box++) {
                tma_load(slot + A_SIZE + box * (B_SIZE / B_BOXES), map, corner_of_b(own.at, k, box),
                         landed);
            }
        }
    }
}
