/* Sums, products, extremes and their places, over any axes. */
#include "ops/general/general.h"
#include "plan/copy.h"

enum { FUNCTION, AXES, DTYPE };

static const char *const REDUCTIONS[] = {CLQ_REDUCTIONS(CLQ_WORD_OF) NULL};

/* A view of only the axes that are reduced, or of only the others. */
static clq_tensor part_of(const clq_arguments *arguments, bool reduced) {
    const clq_tensor *x = &arguments->operands[0];
    const uint64_t axes = (uint64_t)arguments->options[AXES].integer;
    clq_tensor part = *x;
    part.shape.ndim = 0;
    for (int axis = 0; axis < x->shape.ndim; axis++) {
        if ((axis < 64 && (axes >> axis & 1U)) != reduced) continue;
        part.stride[part.shape.ndim] = x->stride[axis];
        part.shape.size[part.shape.ndim++] = x->shape.size[axis];
    }
    return part;
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_option *options = arguments->options;
    const int64_t function = options[FUNCTION].integer;
    const clq_tensor kept = part_of(arguments, false), row = part_of(arguments, true);
    const bool is_place = function >= clq_general_argmax;
    const clq_dtype usual = is_place ? CLQ_INT64 : kept.dtype;
    results[0] = clq_tensor_of(options[DTYPE].given ? (clq_dtype)options[DTYPE].integer : usual,
                               &kept.shape);
    if (options[DTYPE].given && !is_place && clq_holds_floats(&kept))
        return clq_fail(status, CLQ_TYPE_ERROR, "floats are reduced to floats, so omit dtype");
    return clq_count(&row) > 0 || function <= clq_general_product ||
           clq_fail(status, CLQ_VALUE_ERROR, "an empty axis has no greatest or least value");
}

/* Gives the places of the rows' first elements, and the step along a row. If that has several
 * strides, x is copied. */
static bool plan_even_rows(clq_plan *plan, const clq_arguments *arguments, clq_tensor *starts,
                           int64_t *step) {
    clq_tensor row = part_of(arguments, true);
    *starts = part_of(arguments, false);
    clq_merge_axes(&row, NULL);
    *step = row.stride[0] / clq_item_size(&row);
    if (row.shape.ndim > 1 && clq_count(&row) > 0) {
        const int kept = starts->shape.ndim;
        for (int axis = 0; axis < row.shape.ndim; axis++)
            *starts = clq_with_axis(starts, kept + axis, row.shape.size[axis], row.stride[axis]);
        if (!clq_plan_dense(plan, starts, starts->dtype)) return false;
        starts->shape.ndim = kept;
        *step = 1;
    }
    clq_merge_axes(starts, NULL);
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor starts, outer;
    int64_t step;
    if (!plan_even_rows(plan, arguments, &starts, &step) ||
        !clq_plan_axis_table(plan, &starts, &starts, starts.shape.ndim, &outer)) {
        return false;
    }
    const clq_tensor row = part_of(arguments, true);
    const int64_t function = arguments->options[FUNCTION].integer, length = clq_count(&row);
    const clq_segments rows = {clq_count(results), length, clq_max(length, 1), 1, 1};
    const bool keeps_order = clq_holds_floats(&row) && function <= clq_general_product;
    const int64_t largest_team = keeps_order ? 1 : clq_min(clq_natural_group(plan), length);
    int team = 1;
    while (team < largest_team && rows.rows < clq_resident_items(plan) / team) team *= 2;
    clq_launch launch = {.path = "general/reduce.cl"};
    clq_pass_typed(&launch, &starts);
    clq_pass_typed(&launch, results);
    clq_pass_long(&launch, function);
    clq_pass_long(&launch, step);
    clq_pass_tensor(&launch, &outer);
    clq_pass_long(&launch, starts.shape.ndim);
    return clq_plan_runs(plan, &launch, &rows, team);
}

const clq_operator clq_op_reduce = {
    .name = "reduce",
    .operands = {{"x", CLQ_NUMBERS, CLQ_STRIDED}},
    .options =
        {
            {.name = "function", .kind = CLQ_WORD, .words = REDUCTIONS},
            CLQ_INTEGER_OPTION("axes"), /* a bit for each */
            {.name = "dtype", .kind = CLQ_DTYPE, .types = CLQ_INTEGERS},
        },
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
};
