/* The producer for matrices: it fills the ring by TMA loads. The tensor memory accelerator copies a
 * whole box of a matrix for one instruction, and makes zeros of what lies beyond the edges. So one
 * lane is enough to load a, and one to load b.
 *
 * Zeros take several times as long as loads when many groups want them. So a's last rows have a map
 * with a shorter box, and the rest of their ring slot keeps whatever it held. */
#pragma once
#include "arch/nvidia/clusters.h"
#include "arch/nvidia/dependent_launch.h"
#include "matmul/nvidia/ring.h"

#define PRODUCER_PARAMETERS
#define PRODUCER_ARGUMENTS
#define PRODUCER_ITEMS 2

/* With B_BY_ROWS, b's share of a ring slot is boxes side by side, each of 64 columns by 64 values
 * of k. */
#define B_BOXES (B_BY_ROWS ? TILE_COLUMNS / 64 : 1)
#define B_BOX_LINES ((B_BY_ROWS ? 64 : TILE_COLUMNS) / CLUSTER)

INLINE int3 corner_of_b(tile at, int k, int box) {
    const int line = cluster_rank() * B_BOX_LINES;
    return B_BY_ROWS ? (int3)(2 * at.column + 128 * box, k / 2 + line, at.b_batch)
                     : (int3)(k, at.column + line, at.b_batch);
}

/* Offsets in the group's scratch, and in the exchanges, which hold the drafts. */
enum { A_MAP = 0, LAST_ROWS_MAP = 128, B_MAP = 256 };

/* A second box of int16 codes that lies beyond the rows would meet only zeros in b. */
INLINE void request_boxes(uint slot, __global const uchar *map, const product *job, tile at, int k,
                          int lines, uint landed) {
    const bool has_second = PLANES > 1 && k + SLOT_DEPTH / PLANES < job->a_depth;
    const int3 corner = (int3)(k * PLANES, at.row / PLANES, at.a_batch);
    mbarrier_expect_tx(landed, lines * SLOT_DEPTH << has_second);
    tma_load(slot, map, corner, landed);
    if (has_second) tma_load(slot + A_BOX_SIZE, map, corner + (int3)(SLOT_DEPTH, 0, 0), landed);
}

/* `left` is the rows from the tile's first on. If it is clamped at both ends and then compared,
 * ptxas 13.0 fuses the three steps into one instruction, which picks the wrong map. */
INLINE void request_a(uint slot, __global const uchar *scratch, const product *job, tile at, int k,
                      uint landed) {
    const int left = RESULT_ROWS(job) - at.row / PLANES;
    if (left >= A_BOX_LINES) {
        request_boxes(slot, scratch + A_MAP, job, at, k, A_BOX_LINES, landed);
    } else if (left > 0) {
        request_boxes(slot, scratch + LAST_ROWS_MAP, job, at, k, left, landed);
    } else {
        mbarrier_arrive(landed);
    }
}

INLINE void request_b(uint slot, __global const uchar *scratch, tile at, int k, uint landed) {
    mbarrier_expect_tx(landed, B_SIZE);
    UNROLLED for (int box = 0; box < B_BOXES; box++) {
        const uint to = slot + A_SIZE + (box * CLUSTER + cluster_rank()) * B_BOX_LINES * SLOT_DEPTH;
        if (CLUSTER > 1) {
            tma_multicast(to, scratch + B_MAP, corner_of_b(at, k, box), landed, CLUSTER);
        } else {
            tma_load(to, scratch + B_MAP, corner_of_b(at, k, box), landed);
        }
    }
}

INLINE void make_map(const division *work, __global uchar *scratch, uint shared, int offset,
                     __global const uchar *matrices, int3 extent, int box_lines) {
    draft_tensor_map(shared + EXCHANGES + offset, matrices, extent, box_lines);
    if (!work->awaits_only_a) griddepcontrol_wait();
    publish_tensor_map(scratch + offset, shared + EXCHANGES + offset);
    prefetch_tensor_map(scratch + offset);
}

/* Each takes time, so a group with one unit makes only the one that it needs. */
INLINE void make_maps_of_a(const product *job, const division *work, uint shared,
                           __global uchar *scratch, tile first) {
    const int rows = RESULT_ROWS(job);
    const int3 extent = (int3)(job->a_depth * PLANES, rows, job->a_matrices);
    const int left = rows - first.row / PLANES, last_rows = rows % A_BOX_LINES;
    const bool has_several = work->units > get_num_groups(0);
    if ((has_several ? rows : left) >= A_BOX_LINES)
        make_map(work, scratch, shared, A_MAP, job->a, extent, A_BOX_LINES);
    if (last_rows > 0 && (has_several || left == last_rows))
        make_map(work, scratch, shared, LAST_ROWS_MAP, job->a, extent, last_rows);
}

INLINE void produce(const product *job, const division *work, uint shared,
                    __global uchar *scratch) {
    const int warp = shfl_idx(warp_id(), 0);
    if (warp >= PRODUCER_ITEMS) return;
    const bool loads_a = warp == 0;
    unit own = unit_at(job, work, (uint)get_group_id(0));
    if (loads_a) {
        make_maps_of_a(job, work, shared, scratch, own.at);
        griddepcontrol_wait();
    } else {
        make_map(work, scratch, shared, B_MAP, job->b,
                 (int3)(job->b_depth, B_BY_ROWS ? job->depth : job->columns, job->b_matrices),
                 B_BOX_LINES);
    }
    if (lane_id() != 0) return; /* with `elect_sync`, products of few tiles are slower */
    uint turn = 0;
    FOR_EACH_UNIT (index, work, 0, 1) {
        if (turn > 0) own = unit_at(job, work, index);
        NOT_UNROLLED for (int k = own.first; k < own.end; k += SLOT_DEPTH, turn++) {
            const uint slot = ring_slot_of(shared, turn), landed = filled(shared, turn);
            mbarrier_wait(emptied(shared, turn), lap_parity(turn) ^ 1);
            if (loads_a) {
                request_a(slot, scratch, job, own.at, k, landed);
            } else {
                request_b(slot, scratch, own.at, k, landed);
            }
        }
    }
    /* The group's barriers must outlast the other group's arrivals. */
    NOT_UNROLLED for (int left = CLUSTER > 1 ? RING_SLOTS : 0; left > 0; left--, turn++)
        mbarrier_wait(emptied(shared, turn), lap_parity(turn) ^ 1);
}
