#include "ops/reduce/column_tiles.h"

#include "plan/segments.h"

enum {
    LANES = 16,
    WARP = 32,
    ROWS_AT_ONCE = 8,
    ROWS_TO_AN_ITEM = 64,
    CPU_VECTORS = 256,
    ROWS_TO_A_PARTIAL = 128, /* at least, so that partials cost little beside the codes */
};

/* Rows that are joined end to end make a longer one of whole vectors. Its sums are partials. */
static int64_t rows_to_join(const clq_reduction *columns) {
    int64_t joined = 1;
    while (joined * columns->lines % LANES != 0) joined *= 2;
    return columns->length >= joined * ROWS_TO_A_PARTIAL ? joined : 1;
}

/* The items of a group that stand side by side: a warp, or more if those below would lack rows. */
static int items_across(int group, int64_t width, int64_t height) {
    int across = 1;
    while (across < group && (int64_t)across * LANES < width &&
           (across < WARP || (int64_t)group / across * ROWS_TO_AN_ITEM > height)) {
        across *= 2;
    }
    return across;
}

bool clq_plan_column_tiles(clq_plan *plan, clq_launch *launch, const clq_reduction *columns,
                           const clq_tensor *result, clq_partials *partials) {
    const int64_t joined = rows_to_join(columns);
    const int64_t width = joined * columns->lines;
    const int64_t height = clq_divide_up(columns->length, joined);
    const int group = clq_natural_group(plan);
    const int across = items_across(group, width, height);
    const int vectors = clq_plans_for_cpu(plan) && group == 1 ? CPU_VECTORS : 1;
    const int64_t tile_width = (int64_t)across * vectors * LANES;
    const int64_t tile_height =
        clq_segment_length(plan, columns->batches * clq_divide_up(width, tile_width), height,
                           clq_max((int64_t)group / across * ROWS_AT_ONCE, ROWS_TO_A_PARTIAL));
    const int64_t tiles_down = clq_max(clq_divide_up(height, tile_height), 1);
    if (!clq_place_partials(plan, columns, tiles_down * joined, result, partials)) return false;

    clq_define(launch, "VECTORS", vectors);
    clq_pass_tensor(launch, &partials->values);
    clq_pass_long(launch, columns->full_length * columns->lines);
    clq_pass_long(launch, columns->length * columns->lines);
    clq_pass_long(launch, tile_height);
    clq_pass_long(launch, tiles_down);
    clq_pass_long(launch, __builtin_ctz((unsigned)across));
    const clq_segments tiles = {columns->batches * tiles_down, width, tile_width, LANES, 1};
    return clq_plan_teams(plan, launch, &tiles, &(clq_teams){group, group, 1});
}
