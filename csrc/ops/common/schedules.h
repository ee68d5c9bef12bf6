/* The ways to share out a product's tiles. Each defines the tile, passes its kernel's last
 * arguments, if it has any, and adds the launch. */
#ifndef CLQ_OPS_COMMON_SCHEDULES_H
#define CLQ_OPS_COMMON_SCHEDULES_H

#include "ops/common/matrices.h"

typedef struct {
    int rows, columns;
    int group_size; /* for the schedules that give a tile to a group */
} clq_tiling;

typedef bool clq_schedule(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                          const clq_product_size *size);

int64_t clq_tile_count(const clq_product_size *size, int64_t tile_rows, int64_t tile_columns);

/* An item's vectors are as wide as its tile. */
clq_schedule clq_item_per_tile;

clq_schedule clq_group_per_tile;

/* One item to a core, each taking blocks from a counter. Blocks are no larger than the tile, and
 * small enough that a slow core does not hold up the rest. The kernel packs both operands, so they
 * are best kept square. */
clq_schedule clq_squares_on_cores;

void clq_define_tile(clq_launch *launch, int rows, int columns);

/* The narrowest vector, of four lanes or more, that holds this many columns. */
static inline int clq_lanes_for(int columns) { return columns > 8 ? 16 : columns > 4 ? 8 : 4; }

#endif
