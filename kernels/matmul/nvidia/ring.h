/* The shared memory of a Hopper product. Loads take far longer than products, so a producer keeps a
 * ring of slots full (CUTLASS's pipeline stages) while consumers multiply. A ring slot has 128
 * bytes of k of a tile's rows and columns. k is counted in bytes.
 *
 * A unit of work is a tile, or with split-K an even slice of a tile's k. A consumer is the
 * warpgroups that share a unit. With two CONSUMERS they play ping-pong: they take a group's units
 * in turn, so that one multiplies while the other is in its epilogue.
 *
 * With a CLUSTER of two, neighbouring groups take tiles one above the other. Each loads half of
 * their columns for both, which spares L2 and power.
 *
 * Tiles side by side may OVERLAP by a sector's worth of columns, so that each sector of RAGGED rows
 * lies whole in one of them. */
#pragma once
#define TILE_INDEX uint
#include "arch/nvidia/clusters.h"
#include "arch/nvidia/hopper.h"
#include "matmul/product.h"

#ifdef FLOAT
#define ELEMENT_SIZE (32 / MMA_DEPTH(A))
#else
#define ELEMENT_SIZE 1
#endif

#define GROUP_SCRATCH 384 /* bytes of global memory, for the producer */
#define SLOT_DEPTH 128
#define A_SIZE (TILE_ROWS * SLOT_DEPTH)
#define A_BOX_LINES (TILE_ROWS / PLANES) /* a line has only 64 int16 codes */
#define A_BOX_SIZE (A_BOX_LINES * SLOT_DEPTH)
#define B_SIZE (TILE_COLUMNS * SLOT_DEPTH)
#define SLOT_SIZE (A_SIZE + B_SIZE)
#define WARPS_PER_CONSUMER (TILE_ROWS / 16)
#define CONSUMER_WARPS (CONSUMERS * WARPS_PER_CONSUMER)

/* Each warp passes 16 lines of results at a time through its exchange. The padding keeps the lanes
 * in different banks, or with RAGGED rows holds what is left over from the line before. */
#define RESULT_SIZE ((int)sizeof(results) / LANES)
#define LINE_SIZE \
    (TILE_COLUMNS * RESULT_SIZE % 128 == 0 ? 128 : TILE_COLUMNS * RESULT_SIZE % 64 == 0 ? 64 : 32)
#define LINE_PADDING (RESULT_SIZE == 4 || RAGGED ? 32 : 16)
#define LINE_PITCH (LINE_SIZE + LINE_PADDING)
#define EXCHANGE_SIZE ((RAGGED ? 16 : 16 / PLANES) * LINE_PITCH)
#define TERMS_SIZE (TILE_COLUMNS / LANES * (int)sizeof(column_terms))

/* Offsets in shared memory. The ring slots follow, as many as fit. */
#define BARRIERS 0
#define EXCHANGES 256
#define TERMS (EXCHANGES + CONSUMER_WARPS * EXCHANGE_SIZE)
#define RING ((TERMS + CONSUMER_WARPS / 4 * TERMS_SIZE + 1023) / 1024 * 1024)
#define FITTING_SLOTS ((225 * 1024 - RING) / SLOT_SIZE) /* the driver and alignment take 2 KB */
#define RING_SLOTS (FITTING_SLOTS < 12 ? FITTING_SLOTS : 12)
#define SHARED_SIZE (RING + RING_SLOTS * SLOT_SIZE + 1024)

/* Producer and consumers count their turns on the ring alike. */
INLINE uint ring_slot_of(uint shared, uint turn) {
    return shared + RING + turn % RING_SLOTS * SLOT_SIZE;
}
INLINE uint filled(uint shared, uint turn) { return shared + BARRIERS + turn % RING_SLOTS * 16; }
INLINE uint emptied(uint shared, uint turn) { return filled(shared, turn) + 8; }
INLINE uint lap_parity(uint turn) { return turn / RING_SLOTS & 1; }
INLINE uint ping_pong_barrier(uint shared, uint consumer) {
    return shared + BARRIERS + RING_SLOTS * 16 + consumer * 8;
}

INLINE void arrive_as_warp(uint barrier) {
    if (lane_id() == 0) mbarrier_arrive(barrier);
}

/* Both groups of a cluster write to the ring slot, so both are told. */
INLINE void hand_back(uint shared, uint turn) {
    if (CLUSTER == 1) arrive_as_warp(emptied(shared, turn));
    if (CLUSTER > 1 && lane_id() < CLUSTER) mbarrier_arrive_at(emptied(shared, turn), lane_id());
}

/* A lane's row among the first eight of its warp. Lanes that load int16 codes together take every
 * other row, since those lie in different banks. */
INLINE int own_row(void) {
    return PLANES > 1 ? lane_id() / 4 % 4 * 2 + lane_id() / 16 : lane_id() / 4;
}

typedef struct {
    int split_k, depth; /* of a slice */
    uint units;
    bool awaits_only_a; /* no kernel that may still be running uses b or the workspace */
} division;

typedef struct {
    tile at;
    uint tile_index;
    int k_slice, first, end; /* k */
} unit;

INLINE int cluster_rank(void) { return (int)((uint)get_group_id(0) % CLUSTER); }

/* With few tiles across, plain order shares as much in cache as a swizzle. It takes fewer
 * divisions, and a group's tiles tend to have the same columns. */
INLINE tile cluster_tile(const product *job, uint index) {
    const int rows = CLUSTER * TILE_ROWS, columns = TILE_COLUMNS - OVERLAP;
    const uint across = divide_up(job->columns, columns);
    if (across > 8 || job->batches > 1)
        return swizzled_tile(job, index, rows, columns, 16 / CLUSTER);
    const uint down = across == 1 ? index : index / across;
    const tile found = {0, 0, 0, down * rows, (index - down * across) * columns};
    return found;
}

/* A cluster's lower tile may lie wholly beyond the matrix. */
INLINE unit unit_at(const product *job, const division *work, uint index) {
    unit found;
    found.tile_index = work->split_k == 1 ? index : index / (uint)work->split_k;
    found.at = cluster_tile(job, found.tile_index / CLUSTER);
    found.at.row += cluster_rank() * TILE_ROWS;
    found.k_slice = (int)index - (int)found.tile_index * work->split_k;
    found.first = found.k_slice * work->depth;
    found.end = found.first + min(work->depth, max(job->depth, 1) * ELEMENT_SIZE - found.first);
    return found;
}

#define FOR_EACH_UNIT(index, work, first, step) \
    NOT_UNROLLED for (uint index = (uint)get_group_id(0) + (first) * (uint)get_num_groups(0); \
                      index < (work)->units; index += (step) * (uint)get_num_groups(0))
