/* Shares a format's blocks out among teams. A team takes a tile, which is a block or a share of a
 * long one. kernels/quantize/tiles.h is the kernels' side. */
#ifndef CLQ_OPS_QUANTIZE_TILES_H
#define CLQ_OPS_QUANTIZE_TILES_H

#include "base/format.h"
#include "plan/segments.h"

typedef struct {
    clq_segments segments;
    clq_teams teams;
    int64_t matrix_rows, tile_rows, tiles_down;
    int across;  /* of a team's members lie along a row */
    int held;    /* vectors of a tile, or 0 */
    bool is_cut; /* each row is a block, of several tiles */
} clq_tiles;

/* A tile for each block of a tensor that is not empty. Where blocks lie end to end, each becomes a
 * row, unless rows must stay as they are. */
clq_tiles clq_block_tiles(const clq_format *format, const clq_shape *shape, bool keeps_rows);

/* Which of the blocks that are rows are cut into several tiles. */
typedef enum { CLQ_CUT_NONE, CLQ_CUT_LONG, CLQ_CUT_ALL } clq_cutting;

/* Gives tiles their teams, once their lanes are set. */
void clq_share_tiles(const clq_plan *plan, clq_tiles *tiles, clq_cutting cutting, bool may_hold);

/* As clq_define_known, but a CPU gets the value too if its tiles are so many and so short that
 * the work for each one is worth a program of its own. */
void clq_define_for_tiles(const clq_plan *plan, clq_launch *launch, const clq_tiles *tiles,
                          const char *name, int value);

/* Finishes the launch of a kernel whose parameters end with TILES. */
bool clq_plan_tiles(clq_plan *plan, clq_launch *launch, const clq_tiles *tiles);

#endif
