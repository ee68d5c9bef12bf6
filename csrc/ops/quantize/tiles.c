#include "ops/quantize/tiles.h"

#include "plan/streams.h"

enum {
    WARP = 32,
    SHORT_TILES = 4, /* that a GPU's item holds one vector of each of */
    FEW_HELD = 4,
    MANY_HELD = 8, /* vectors of one tile */
    NVIDIA_GROUP = 1024,
    SHORT_ROW = 128,
    CPU_PLENTY = 1 << 20,       /* elements */
    CPU_RUN = 1 << 15,          /* elements to an item */
    CPU_LONGEST_TILE = 1 << 20, /* that is worth reading again from a cache */
};

clq_tiles clq_block_tiles(const clq_format *format, const clq_shape *shape, bool keeps_rows) {
    const int64_t count = clq_shape_count(shape), length = clq_shape_size(shape, -1);
    const int64_t matrix_rows = clq_shape_size(shape, -2);
    clq_tiles tiles = {.matrix_rows = 1, .tile_rows = 1, .tiles_down = 1};
    int64_t rows = count / length,
            width = format->per_tensor ? length : clq_group_length(format, length);
    const int64_t height =
        format->per_tensor ? rows : clq_min(clq_max(format->group_rows, 1), matrix_rows);
    if (!keeps_rows && (height == 1 ? length % width == 0 : format->per_tensor)) {
        width *= height;
        tiles.segments =
            (clq_segments){.rows = count / width, .length = width, .segment_length = width};
        return tiles;
    }
    tiles.matrix_rows = format->per_tensor ? rows : matrix_rows;
    tiles.tile_rows = height;
    tiles.tiles_down = clq_divide_up(tiles.matrix_rows, height);
    rows = rows / tiles.matrix_rows * tiles.tiles_down;
    tiles.segments = (clq_segments){.rows = rows, .length = length, .segment_length = width};
    return tiles;
}

static bool is_to_be_cut(const clq_tiles *tiles, clq_cutting cutting, int64_t longest) {
    if (cutting != CLQ_CUT_LONG) return cutting == CLQ_CUT_ALL;
    const clq_segments *segments = &tiles->segments;
    return tiles->tile_rows == 1 && segments->length == segments->segment_length &&
           segments->length > longest;
}

static void cut(clq_tiles *tiles, int64_t length) {
    tiles->segments.segment_length = clq_min(length, tiles->segments.segment_length);
    tiles->is_cut = true;
}

static void share_on_a_cpu(const clq_plan *plan, clq_tiles *tiles, clq_cutting cutting) {
    const clq_segments *segments = &tiles->segments;
    const bool enough_rows = segments->rows >= clq_plan_device(plan)->compute_units;
    if (is_to_be_cut(tiles, cutting, enough_rows ? CPU_LONGEST_TILE : CPU_RUN)) cut(tiles, CPU_RUN);
    const int group = clq_natural_group(plan);
    const int64_t size = segments->segment_length * tiles->tile_rows;
    tiles->teams = (clq_teams){group, 1, group == 1 ? clq_divide_up(CPU_RUN, size) : 1};
    tiles->across = 1;
}

static int power_of_two_from(int64_t least, int limit) {
    int power = 1;
    while (power < limit && power < least) power *= 2;
    return power;
}

/* A warp's loads are neighbours. It takes several short tiles, or a team takes one long tile. */
static void share_on_a_gpu(const clq_plan *plan, clq_tiles *tiles, clq_cutting cutting,
                           bool may_hold) {
    const int usual = clq_natural_group(plan), lanes = tiles->segments.lanes;
    const bool may_grow =
        clq_plan_device(plan)->features & CLQ_NVIDIA_MMA && !plan->hints.local_size;
    const int largest = may_grow && may_hold ? NVIDIA_GROUP : usual;
    if (is_to_be_cut(tiles, cutting, (int64_t)largest * MANY_HELD * lanes))
        cut(tiles, (int64_t)usual * FEW_HELD * lanes);
    const int64_t vectors = clq_divide_up(tiles->segments.segment_length, lanes);
    const bool one_row = tiles->tile_rows == 1;
    const int64_t places =
        one_row ? vectors : clq_times(power_of_two_from(vectors, INT32_MAX / 2), tiles->tile_rows);
    const int held = places <= WARP                        ? 1
                     : places <= (int64_t)usual * FEW_HELD ? FEW_HELD
                                                           : MANY_HELD;
    const int team = power_of_two_from(clq_divide_up(places, held), largest);
    tiles->across = one_row ? team : power_of_two_from(vectors, team);
    const bool fits = places <= (int64_t)team * held && (one_row || vectors <= team);
    tiles->held = may_hold && fits ? held : 0;
    const int group = (int)clq_max(team, usual);
    tiles->teams = (clq_teams){group, team, tiles->held == 1 ? SHORT_TILES : 1};
}

void clq_share_tiles(const clq_plan *plan, clq_tiles *tiles, clq_cutting cutting, bool may_hold) {
    if (clq_plans_for_cpu(plan)) {
        share_on_a_cpu(plan, tiles, cutting);
    } else {
        share_on_a_gpu(plan, tiles, cutting, may_hold);
    }
}

void clq_define_for_tiles(const clq_plan *plan, clq_launch *launch, const clq_tiles *tiles,
                          const char *name, int value) {
    const clq_segments *segments = &tiles->segments;
    if (clq_plans_for_cpu(plan) && segments->segment_length <= SHORT_ROW &&
        segments->rows * tiles->tile_rows * segments->length >= CPU_PLENTY) {
        clq_define(launch, name, value);
    } else {
        clq_define_known(plan, launch, name, value);
    }
}

bool clq_plan_tiles(clq_plan *plan, clq_launch *launch, const clq_tiles *tiles) {
    const int across_log2 = __builtin_ctz((unsigned)tiles->across);
    clq_define_for_tiles(plan, launch, tiles, "ONE_ROW", tiles->tile_rows == 1);
    clq_define_known(plan, launch, "ACROSS_LOG2", across_log2);
    clq_define_known(plan, launch, "TEAM_LOG2", __builtin_ctz((unsigned)tiles->teams.team));
    if (tiles->segments.length <= tiles->segments.segment_length) {
        clq_define_for_tiles(plan, launch, tiles, "ROW_SEGMENTS", 1);
        if (tiles->held == 1 || clq_plans_for_cpu(plan))
            clq_define_for_tiles(plan, launch, tiles, "ROW_LENGTH", (int)tiles->segments.length);
    }
    clq_pass_long(launch, tiles->matrix_rows);
    clq_pass_long(launch, tiles->tile_rows);
    clq_pass_long(launch, tiles->tiles_down);
    clq_pass_long(launch, across_log2);
    clq_pass_long(launch, tiles->teams.run);
    return clq_plan_teams(plan, launch, &tiles->segments, &tiles->teams);
}
