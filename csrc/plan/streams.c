#include "plan/streams.h"

#include "plan/copy.h"

enum {
    WARP = 32,
    VECTOR_BYTES = 16,
    ITEMS_TO_HALF_A_LINE = 64 / VECTOR_BYTES,
    SECTOR = 32,
    TILE_ROWS = 16,
    LONGEST_ROW_FOR_TILES = 1 << 26,
    LEAST_FOR_TILES = 1 << 20, /* elements: fewer would leave most of a GPU idle */
    CPU_SEGMENT = 32768,
    CPU_CACHE_BYTES = 4 << 20,
    LONG_ROW = 4096,
    PLENTY = 1 << 22, /* elements, beside which one more launch costs little */
};

int clq_stream_lanes(const clq_plan *plan, clq_dtype read, clq_dtype written) {
    if (clq_plans_for_cpu(plan)) return clq_natural_lanes(plan);
    return VECTOR_BYTES / (int)clq_max(clq_dtypes[read].size, clq_dtypes[written].size);
}

void clq_define_known(const clq_plan *plan, clq_launch *launch, const char *name, int value) {
    if (!clq_plans_for_cpu(plan) && !plan->context->simulating) clq_define(launch, name, value);
}

/* A row's ragged ends go through the cache, and a line that is written both ways is slow. */
static bool bypasses_caches(const clq_segments *segments, const clq_tensor *result) {
    return result && clq_byte_count(result) >= CPU_CACHE_BYTES &&
           (segments->length >= LONG_ROW ||
            (segments->length % segments->lanes == 0 && clq_is_aligned(result, VECTOR_BYTES)));
}

/* A power of two. Memory likes half a line at a time, which is worth half of an item's vectors. */
static int team_size(const clq_segments *segments, int group) {
    const int64_t vectors = clq_min(segments->segment_length, segments->length) / segments->lanes;
    const int64_t each = segments->vectors_per_item;
    int team = 1;
    while (team < group && vectors + (team < ITEMS_TO_HALF_A_LINE) > team * each) team *= 2;
    return team;
}

static bool is_in_vectors(const clq_tensor *tensor, int64_t row_length, int lanes) {
    return row_length % lanes == 0 && clq_is_aligned(tensor, lanes * (int)clq_item_size(tensor));
}

void clq_define_alignment(const clq_plan *plan, clq_launch *launch, const clq_segments *segments,
                          const clq_tensor *from, const clq_tensor *to) {
    const int unit = segments->length > segments->segment_length && segments->rows > 1 ? SECTOR : 1;
    if (segments->length % unit == 0 && clq_count(from) == segments->rows * segments->length &&
        is_in_vectors(from, segments->length, segments->lanes) &&
        is_in_vectors(to, segments->length, segments->lanes)) {
        clq_define_known(plan, launch, "ALIGNED", 1);
    }
}

bool clq_plan_stream(clq_plan *plan, clq_launch *launch, const clq_segments *segments, int group,
                     const clq_tensor *result) {
    const bool takes_runs = group == 1 && segments->length <= segments->segment_length;
    const clq_teams teams = {
        .group = group,
        .team = team_size(segments, group),
        .run = takes_runs ? clq_divide_up(CPU_SEGMENT, clq_max(segments->length, 1)) : 1,
    };
    if (segments->lanes > 1) {
        clq_define_known(plan, launch, "TEAM_LOG2", __builtin_ctz((unsigned)teams.team));
        if (segments->length <= segments->segment_length)
            clq_define_known(plan, launch, "ROW_SEGMENTS", 1);
    }
    clq_pass_long(launch, teams.run);
    clq_pass_long(launch, bypasses_caches(segments, result));
    return clq_plan_teams(plan, launch, segments, &teams);
}

/* A GPU's segments are a warp's, so that a row's last one leaves few items idle. */
bool clq_plan_map(clq_plan *plan, clq_launch *launch, const clq_tensor *from, const clq_tensor *to,
                  int64_t row_length) {
    if (row_length == 0) return true;
    const int lanes = clq_stream_lanes(plan, from->dtype, to->dtype);
    const int64_t count = clq_count(from);
    const int64_t segment_length =
        clq_plans_for_cpu(plan) ? CPU_SEGMENT : WARP * lanes * CLQ_STREAM_BATCH;
    const clq_segments rows = {clq_divide_up(count, row_length), row_length, segment_length, lanes,
                               CLQ_STREAM_BATCH};
    clq_define_alignment(plan, launch, &rows, from, to);
    clq_pass_long(launch, count);
    return clq_plan_stream(plan, launch, &rows, clq_natural_group(plan), from == to ? NULL : to);
}

int64_t clq_rows_to_join(const clq_plan *plan, const clq_tensor *from, int64_t row_length) {
    if (clq_count(from) < PLENTY) return 1;
    const bool on_cpu = clq_plans_for_cpu(plan);
    int64_t joined = 1;
    while (on_cpu ? joined * row_length < LONG_ROW : joined * row_length % SECTOR != 0) joined *= 2;
    return clq_count(from) >= joined * row_length * TILE_ROWS ? joined : 1;
}

bool clq_plan_repeated(clq_plan *plan, clq_tensor *parameter, int64_t times) {
    if (times == 1 || !clq_is_given(parameter) || clq_count(parameter) == 1) return true;
    if (!clq_plan_parameter(plan, parameter, &(clq_shape){2, {times, clq_count(parameter)}}))
        return false;
    *parameter = clq_reshaped(parameter, &(clq_shape){1, {clq_count(parameter)}});
    return true;
}

bool clq_plan_map_by_columns(clq_plan *plan, clq_launch *launch, const clq_tensor *from,
                             const clq_tensor *to, int64_t row_length) {
    const int lanes = clq_stream_lanes(plan, from->dtype, to->dtype);
    if (clq_plans_for_cpu(plan) || clq_count(from) < LEAST_FOR_TILES ||
        row_length > LONGEST_ROW_FOR_TILES || !is_in_vectors(from, row_length, lanes) ||
        !is_in_vectors(to, row_length, lanes)) {
        return clq_plan_map(plan, launch, from, to, row_length);
    }
    const int64_t rows = clq_divide_up(clq_count(from), row_length);
    const int group = clq_natural_group(plan);
    const clq_segments tiles = {clq_divide_up(rows, TILE_ROWS), row_length,
                                clq_min(group, WARP) * lanes, lanes, 1};
    clq_define(launch, "TILE_ROWS", TILE_ROWS);
    clq_pass_long(launch, clq_count(from));
    return clq_plan_stream(plan, launch, &tiles, group, NULL);
}
