/* The shared memory of the grouped product on wgmma. A ring slot has SLOT_DEPTH values of k: x's
 * boxes, then the weights' boxes, then each group's terms, which are its scales and then its zero
 * points. After a tile's last k, the next turn or two on the ring load nothing, and the tile's
 * results leave through those ring slots.
 *
 * GROUPING says how a group's sums meet its scale:
 *   WITHIN_SLOTS  A ring slot has whole groups of GROUP_CHUNKS chunks. Each is added to the totals.
 *   OVER_SLOTS    The same for groups of one or more whole ring slots.
 *   ONE_GROUP     The sums are scaled at the end, so the totals take no registers of their own.
 *   RESCALED      Nor do they here, for floats and groups of whole ring slots: see totals.h.
 * With FOLDS_SCALES it is ONE_GROUP, but a word of four scales is loaded as if it were a group's.
 */
#pragma once
#define WGMMA_TYPE X
#define WGMMA_LINES TILE_ROWS
#include "arch/nvidia/dependent_launch.h"
#include "arch/nvidia/wgmma_registers.h"
#include "grouped/nvidia_small_floats.h"
#include "grouped/product.h"

#define WITHIN_SLOTS 0
#define OVER_SLOTS 1
#define ONE_GROUP 2
#define RESCALED 3

#define X_IS_CODES JOIN(X, _wgmma_is_integer)
#define X_BYTES (X_IS_CODES ? 1 : 2)
#define RESULT_BYTES ((int)sizeof(STORED(RESULT)))
#define RESULT_ROWS (TILE_ROWS / X_TERMS)

/* A consumer takes 64 columns. With SPLIT_K, two take the same ones, and the ring slots in turn. */
#define CONSUMERS (GROUP / 128 - 1)
#define SPLIT_K (CONSUMERS * 64 > TILE_COLUMNS)

#define SLOT_CHUNKS (SLOT_DEPTH / CHUNK)
#define TERMS_WITHIN_SLOTS (GROUPING == WITHIN_SLOTS || FOLDS_SCALES)
#define SLOT_GROUPS (TERMS_WITHIN_SLOTS ? SLOT_CHUNKS / GROUP_CHUNKS : 1)

/* In bytes. A box is lines of 128 bytes, or of 64 for weights that have no more in a ring slot. */
#define X_BOX_SIZE (TILE_ROWS * 128)
#define X_BOXES (SLOT_DEPTH * X_BYTES / 128)
#define WEIGHT_LINE (SLOT_DEPTH * FIELD_BITS / 8 < 128 ? 64 : 128)
#define WEIGHT_BOX_SIZE (TILE_COLUMNS * WEIGHT_LINE)
#define WEIGHT_BOXES (SLOT_DEPTH * FIELD_BITS / 8 / WEIGHT_LINE)
#define SCALES_SIZE (TILE_COLUMNS * 4)
#define TERMS_SIZE (SCALES_SIZE + TILE_COLUMNS)
#define SLOT_WEIGHTS (X_BOXES * X_BOX_SIZE)
#define SLOT_TERMS (SLOT_WEIGHTS + WEIGHT_BOXES * WEIGHT_BOX_SIZE)
#define LOADS_SIZE ((SLOT_TERMS + SLOT_GROUPS * TERMS_SIZE + 1023) / 1024 * 1024)

#define RESULT_BOX_SIZE (RESULT_ROWS * 128)
#define RESULT_BOXES (TILE_COLUMNS * RESULT_BYTES / 128)
#define RESULT_TURNS (RESULT_BOXES * RESULT_BOX_SIZE <= LOADS_SIZE ? 1 : TILE_COLUMNS / 64)
#define TURN_BOXES (RESULT_BOXES / RESULT_TURNS)
#define SLOT_SIZE \
    (LOADS_SIZE > TURN_BOXES * RESULT_BOX_SIZE ? LOADS_SIZE : TURN_BOXES * RESULT_BOX_SIZE)

/* The barriers come first. csrc/ops/grouped/many_rows.c sees to it that three ring slots fit. */
#define MAP_DRAFTS 384
#define RING 1024
#define FITTING_SLOTS (224 * 1024 / SLOT_SIZE)
#define RING_SLOTS (FITTING_SLOTS < 12 ? FITTING_SLOTS : 12)
#define SHARED_SIZE (RING + RING_SLOTS * SLOT_SIZE + 1024)

/* Where a warp is on its way round the ring. */
typedef struct {
    uint shared, index, lap_parity;
} ring_place;

INLINE uint ring_slot_at(ring_place place) { return place.shared + RING + place.index * SLOT_SIZE; }
INLINE uint filled(ring_place place) { return place.shared + place.index * 32; }
INLINE uint emptied(ring_place place) { return filled(place) + 8; }
INLINE uint has_results(ring_place place) { return filled(place) + 16; }

INLINE void advance(ring_place *place) {
    if (++place->index < RING_SLOTS) return;
    place->index = 0;
    place->lap_parity ^= 1;
}

/* TMA's swizzle moves the stretches of 16 bytes within every 128 bytes of a box. */
INLINE uint swizzled(uint offset, uint line_size) {
    return offset ^ (offset / 128 % (line_size / 16) * 16);
}

INLINE int loads_in_a_tile(const grouped_product *job) { return (job->depth - 1) / SLOT_DEPTH + 1; }

/* A launch's share of the product. */
typedef struct {
    uint tiles;
    int first_column, columns;
    bool awaits_only_x; /* no kernel that may still be running uses the weights or the maps */
} division;

INLINE void await_weights_and_maps(const division *work) {
    if (!work->awaits_only_x) griddepcontrol_wait();
}

/* TMA is slow to make zeros for rows that do not exist. So the last tile moves up, and gives some
 * results a second time, with the same bits. */
INLINE tile whole_tile_at(const grouped_product *job, const division *work, uint index) {
    tile at = tile_among(job->rows, work->columns, index);
    at.column += work->first_column;
    if (job->rows >= TILE_ROWS) at.row = min(at.row, job->rows - TILE_ROWS);
    return at;
}

#define FOR_EACH_TILE(index, work) \
    NOT_UNROLLED for (uint index = (uint)get_group_id(0); index < (work)->tiles; \
                      index += (uint)get_num_groups(0))
