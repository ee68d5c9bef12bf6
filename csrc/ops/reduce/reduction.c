#include "ops/reduce/reduction.h"

#include "plan/streams.h"

/* A segment's sum of bytes fits int32. */
enum { LONGEST_SEGMENT = 1 << 22, CPU_COLUMN_VECTORS = 64 };

static int column_vectors(const clq_plan *plan) {
    return clq_plans_for_cpu(plan) && clq_natural_group(plan) == 1 ? CPU_COLUMN_VECTORS : 1;
}

/* The columns that one group walks down together. */
static int64_t tile_width(const clq_plan *plan) {
    return (int64_t)clq_natural_group(plan) * clq_natural_lanes(plan) * column_vectors(plan);
}

int64_t clq_segment_length(const clq_plan *plan, int64_t uncut_groups, int64_t length,
                           int64_t step) {
    const int64_t wanted = 16 * (int64_t)clq_plan_device(plan)->compute_units;
    const int64_t per_line = clq_divide_up(wanted, clq_max(uncut_groups, 1));
    const int64_t segment_length = clq_round_up(clq_divide_up(length, per_line), step);
    return clq_min(clq_max(segment_length, step), LONGEST_SEGMENT);
}

static int64_t segment_length_for(const clq_plan *plan, const clq_reduction *reduction) {
    if (reduction->segment_length) return reduction->segment_length;
    const int64_t groups =
        reduction->batches * (reduction->along_rows
                                  ? reduction->lines
                                  : clq_divide_up(reduction->lines, tile_width(plan)));
    return clq_segment_length(plan, groups, reduction->length, reduction->along_rows ? 16384 : 64);
}

bool clq_place_partials(clq_plan *plan, const clq_reduction *reduction, int64_t per_line,
                        const clq_tensor *result, clq_partials *partials) {
    partials->count = reduction->lines;
    partials->before = reduction->along_rows ? 1 : per_line;
    partials->after = reduction->along_rows ? per_line : 1;
    if (result && per_line == 1) {
        partials->values = *result;
        return true;
    }
    partials->values = clq_vector_of(reduction->partial_type,
                                     clq_times(reduction->batches * reduction->lines, per_line));
    return clq_plan_allocate(plan, &partials->values);
}

bool clq_plan_partials(clq_plan *plan, clq_launch *launch, const clq_reduction *reduction,
                       const clq_tensor *result, clq_partials *partials) {
    const int64_t segment_length = segment_length_for(plan, reduction);
    const int64_t per_line = clq_max(clq_divide_up(reduction->length, segment_length), 1);
    if (!clq_place_partials(plan, reduction, per_line, result, partials)) return false;

    clq_pass_tensor(launch, &partials->values);
    clq_pass_long(launch, reduction->full_length);
    if (reduction->along_rows) {
        const clq_segments rows = {reduction->batches * reduction->lines, reduction->length,
                                   segment_length, reduction->lanes, CLQ_STREAM_BATCH};
        return clq_plan_stream(plan, launch, &rows, clq_natural_group(plan), NULL);
    }
    clq_define(launch, "VECTORS", column_vectors(plan));
    clq_pass_long(launch, reduction->length);
    clq_pass_long(launch, segment_length);
    clq_pass_long(launch, per_line);
    const clq_segments tiles = {reduction->batches * per_line, reduction->lines, tile_width(plan),
                                clq_natural_lanes(plan), 1};
    return clq_plan_segments(plan, launch, &tiles);
}

bool clq_plan_fold(clq_plan *plan, clq_launch *launch, const clq_partials *partials,
                   int64_t outputs) {
    clq_pass_tensor(launch, &partials->values);
    clq_pass_long(launch, partials->before);
    clq_pass_long(launch, partials->count);
    clq_pass_long(launch, partials->after);
    return clq_plan_items(plan, launch, 1, outputs);
}

/* Division keeps the order, so the amax of each of a row's segments makes a shorter row with the
 * same amax. */
bool clq_plan_amax(clq_plan *plan, const clq_tensor *x, const clq_tensor *smoothing, int levels,
                   const clq_tensor *amax) {
    const clq_tensor absent = {0};
    clq_tensor rows = *x;
    for (int64_t length = clq_shape_size(&x->shape, -1);;) {
        clq_launch launch = {.path = "reduce/amax.cl"};
        clq_define_type(&launch, "FLOAT", rows.dtype);
        clq_define(&launch, "SMOOTHS", smoothing != NULL);
        clq_pass_tensor(&launch, &rows);
        clq_pass_tensor(&launch, smoothing ? smoothing : &absent);
        clq_pass_long(&launch, levels);
        const clq_reduction reduction = {.along_rows = true,
                                         .batches = 1,
                                         .lines = clq_count(amax),
                                         .length = length,
                                         .full_length = length,
                                         .partial_type = CLQ_FLOAT32,
                                         .lanes = clq_stream_lanes(plan, rows.dtype, rows.dtype)};
        clq_partials partials;
        if (!clq_plan_partials(plan, &launch, &reduction, amax, &partials)) return false;
        if (partials.after == 1) return true;
        rows = partials.values;
        length = partials.after;
        smoothing = NULL;
        levels = 1;
    }
}

bool clq_plan_ranges(clq_plan *plan, const clq_tensor *x, clq_reduction reduction,
                     clq_partials *partials) {
    reduction.full_length = reduction.length;
    reduction.partial_type = CLQ_UINT64; /* the size of a uint2 */
    reduction.lanes = clq_natural_lanes(plan);
    clq_launch launch = {.path = reduction.along_rows ? "reduce/row_ranges.cl"
                                                      : "reduce/column_ranges.cl"};
    clq_define_type(&launch, "FLOAT", x->dtype);
    clq_pass_tensor(&launch, x);
    return clq_plan_partials(plan, &launch, &reduction, NULL, partials);
}

/* Reduces the longer of the outer and inner axes, and leaves the other to the fold. */
bool clq_plan_channel_ranges(clq_plan *plan, const clq_tensor *x, const clq_channels *layout,
                             clq_partials *ranges) {
    const bool along_rows = layout->inner >= layout->outer;
    const clq_reduction lines = {
        .along_rows = along_rows,
        .batches = 1,
        .lines = layout->channels * (along_rows ? layout->outer : layout->inner),
        .length = along_rows ? layout->inner : layout->outer,
    };
    if (!clq_plan_ranges(plan, x, lines, ranges)) return false;
    ranges->count = layout->channels;
    if (along_rows) ranges->before = layout->outer;
    if (!along_rows) ranges->after = layout->inner;
    return true;
}
