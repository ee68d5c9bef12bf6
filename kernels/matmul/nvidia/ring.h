/* The shared memory of a Hopper product: a ring of stages, each 128 bytes of k of a tile's rows and
 * columns, and what its consumers need besides. k is counted in bytes.
 *
 * A unit of work is a tile, or with `splits` above 1 an even share of a tile's stages. TEAMS teams
 * of warpgroups take a group's units in turn, so that one multiplies while another finishes. */
#pragma once
#define TILE_INDEX uint
#include "arch/nvidia/hopper.h"
#include "matmul/product.h"

#ifdef FLOAT
#define ELEMENT_SIZE 2
#else
#define ELEMENT_SIZE 1
#endif

#define STAGE_DEPTH 128
#define A_SIZE (TILE_ROWS * STAGE_DEPTH)
#define B_SIZE (TILE_COLUMNS * STAGE_DEPTH)
#define STAGE_SIZE (A_SIZE + B_SIZE)
#define TEAM_WARPS (TILE_ROWS / 16)
#define CONSUMER_WARPS (TEAMS * TEAM_WARPS)

/* Each warp passes 16 lines of results at a time through its exchange. The padding keeps the lanes
 * in different banks, or with RAGGED rows holds what is left over from the line before. */
#define RESULT_SIZE ((int)sizeof(results) / LANES)
#define LINE_SIZE \
    (TILE_COLUMNS * RESULT_SIZE % 128 == 0 ? 128 : TILE_COLUMNS * RESULT_SIZE % 64 == 0 ? 64 : 32)
#define LINE_PADDING (RESULT_SIZE == 4 || RAGGED ? 32 : 16)
#define LINE_PITCH (LINE_SIZE + LINE_PADDING)
#define EXCHANGE_SIZE (16 * LINE_PITCH)
#define TERMS_SIZE (TILE_COLUMNS / LANES * (int)sizeof(column_terms))

/* Offsets in shared memory. The stages follow, as many as fit. */
#define BARRIERS 0
#define EXCHANGES 256
#define TERMS (EXCHANGES + CONSUMER_WARPS * EXCHANGE_SIZE)
#define RING ((TERMS + CONSUMER_WARPS / 4 * TERMS_SIZE + 1023) / 1024 * 1024)
#define FITTING_STAGES ((225 * 1024 - RING) / STAGE_SIZE) /* the driver and alignment take 2 KB */
#define STAGES (FITTING_STAGES < 12 ? FITTING_STAGES : 12)
#define SHARED_SIZE (RING + STAGES * STAGE_SIZE + 1024)

/* Producer and consumers count their turns on the ring alike. */
INLINE uint stage_of(uint shared, uint turn) { return shared + RING + turn % STAGES * STAGE_SIZE; }
INLINE uint filled(uint shared, uint turn) { return shared + BARRIERS + turn % STAGES * 16; }
INLINE uint emptied(uint shared, uint turn) { return filled(shared, turn) + 8; }
INLINE uint lap_parity(uint turn) { return turn / STAGES & 1; }
INLINE uint team_may_start(uint shared, uint team) {
    return shared + BARRIERS + STAGES * 16 + team * 8;
}

typedef struct {
    int splits, depth; /* of a split */
    uint units;
} division;

typedef struct {
    tile at;
    uint tile_index;
    int split, first, end; /* k */
} unit;

INLINE unit unit_at(const product *job, const division *work, uint index) {
    unit found;
    found.tile_index = work->splits == 1 ? index : index / (uint)work->splits;
    found.at = tile_at(job, found.tile_index, TILE_ROWS, TILE_COLUMNS);
    found.split = (int)index - (int)found.tile_index * work->splits;
    found.first = found.split * work->depth;
    found.end = found.first + min(work->depth, max(job->depth, 1) * ELEMENT_SIZE - found.first);
    return found;
}

#define FOR_EACH_UNIT(index, work, first, step) \
    NOT_UNROLLED for (uint index = (uint)get_group_id(0) + (first) * (uint)get_num_groups(0); \
                      index < (work)->units; index += (step) * (uint)get_num_groups(0))
