/* The shape that sums and ranges share: one kernel reduces segments of rows or of columns to
 * partial results, and a second folds each output's partials together. */
#ifndef CLQ_OPS_REDUCE_REDUCTION_H
#define CLQ_OPS_REDUCE_REDUCTION_H

#include "ops/quantize/channels.h"

/* Seen as [..., before, count, after], where `before` and `after` are folded away. */
typedef struct {
    clq_tensor values;
    int64_t before, count, after;
} clq_partials;

/* The first `length` elements of each of `lines` rows or columns, in each of `batches` matrices. */
typedef struct {
    bool along_rows;
    int64_t batches, lines, length;
    int64_t full_length;    /* of a line in memory */
    int64_t segment_length; /* elements to a partial; 0 leaves it to the device */
    clq_dtype partial_type;
    int lanes; /* along rows */
} clq_reduction;

/* Cuts lines, in multiples of `step`, only as far as it takes to keep every compute unit busy. */
int64_t clq_segment_length(const clq_plan *plan, int64_t uncut_groups, int64_t length,
                           int64_t step);

/* Finds room for `per_line` partials of each line: `result`, if it is not NULL and one is all. */
bool clq_place_partials(clq_plan *plan, const clq_reduction *reduction, int64_t per_line,
                        const clq_tensor *result, clq_partials *partials);

/* Finishes the launch of a kernel whose parameters end with OUTPUT(partials), and ROW_REDUCTION,
 * STREAMS or COLUMN_REDUCTION, SEGMENTS. If `result` is not NULL and lines need no cutting, it
 * receives the partials, and nothing is left to fold. */
bool clq_plan_partials(clq_plan *plan, clq_launch *launch, const clq_reduction *reduction,
                       const clq_tensor *result, clq_partials *partials);

/* Finishes the launch of a kernel whose parameters end with INPUT(partials), FOLD, SEGMENTS. */
bool clq_plan_fold(clq_plan *plan, clq_launch *launch, const clq_partials *partials,
                   int64_t outputs);

/* Each row's amax, its greatest magnitude, over `levels`, as float32. x is first divided by
 * `smoothing`, dense float32 [W], unless that is NULL. */
bool clq_plan_amax(clq_plan *plan, const clq_tensor *x, const clq_tensor *smoothing, int levels,
                   const clq_tensor *amax);

/* Partials of the least and the greatest value, for kernels/reduce/. */
bool clq_plan_ranges(clq_plan *plan, const clq_tensor *x, clq_reduction reduction,
                     clq_partials *partials);

/* The same for each channel, whatever the layout's group size. */
bool clq_plan_channel_ranges(clq_plan *plan, const clq_tensor *x, const clq_channels *layout,
                             clq_partials *ranges);

#endif
