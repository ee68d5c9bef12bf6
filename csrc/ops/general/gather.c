/* Takes elements by their indexes. The last axis of `indexes` has one for each of the axes of x
 * from `axis` on that it covers. The other axes of `indexes` take those axes' place in the result,
 * except for the first `batch_axes`, which x has too. */
#include "ops/general/general.h"
#include "ops/nn/nn.h"
#include "plan/copy.h"

enum { X, INDEXES };
enum { AXIS, BATCH_AXES, FROM_END, UNGUARDED };

/* Views of both operands in the result's shape, as they would be if every index were 0. */
static void view_as_result(const clq_arguments *arguments, clq_tensor *from, clq_tensor *by) {
    const clq_tensor *x = &arguments->operands[X], *indexes = &arguments->operands[INDEXES];
    const int first = (int)arguments->options[AXIS].integer;
    const int shared = (int)arguments->options[BATCH_AXES].integer;
    const int added = indexes->shape.ndim - 1 - shared;
    const int depth = (int)clq_shape_size(&indexes->shape, -1);
    *from = *x;
    *by = *indexes;
    from->shape.ndim = x->shape.ndim - depth + added;
    for (int axis = 0; axis < from->shape.ndim; axis++) {
        const bool is_added = axis >= first && axis < first + added;
        const int in_x = axis < first ? axis : axis - added + depth;
        const int in_indexes = is_added ? axis - first + shared : axis;
        from->shape.size[axis] = is_added ? indexes->shape.size[in_indexes] : x->shape.size[in_x];
        from->stride[axis] = is_added ? 0 : x->stride[in_x];
        by->stride[axis] = is_added || axis < shared ? indexes->stride[in_indexes] : 0;
    }
    by->shape = from->shape;
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_shape *x = &arguments->operands[X].shape;
    const clq_shape *indexes = &arguments->operands[INDEXES].shape;
    const int64_t first = arguments->options[AXIS].integer;
    const int64_t shared = arguments->options[BATCH_AXES].integer;
    const int64_t depth = clq_shape_size(indexes, -1);
    bool fits = 0 <= shared && shared <= first && shared < indexes->ndim &&
                depth <= x->ndim - first && x->ndim + indexes->ndim < CLQ_MAX_DIMS;
    for (int axis = 0; fits && axis < shared; axis++) fits = x->size[axis] == indexes->size[axis];
    if (!fits) {
        return clq_fail(status, CLQ_VALUE_ERROR, "the indexes %s do not fit the values %s",
                        clq_shape_text(indexes).text, clq_shape_text(x).text);
    }
    clq_tensor from, by;
    view_as_result(arguments, &from, &by);
    results[0] = clq_tensor_of(from.dtype, &from.shape);
    return clq_shape_count(x) > 0 || clq_count(&from) == 0 ||
           clq_fail(status, CLQ_VALUE_ERROR, "there are indexes into an empty axis");
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *x = &arguments->operands[X], *indexes = &arguments->operands[INDEXES];
    const clq_option *options = arguments->options;
    const int last = indexes->shape.ndim - 1, depth = (int)indexes->shape.size[last];
    clq_tensor indexed = *x, axes, fault = {0}, from, by;
    for (int axis = 0; axis < depth; axis++) {
        indexed.shape.size[axis] = x->shape.size[options[AXIS].integer + axis];
        indexed.stride[axis] = x->stride[options[AXIS].integer + axis];
    }
    const bool is_guarded = !options[UNGUARDED].integer;
    if (!clq_plan_axis_table(plan, &indexed, &indexed, depth, &axes) ||
        (is_guarded && !clq_plan_flag(plan, &fault))) {
        return false;
    }
    clq_launch launch = {.path = "general/gather.cl"};
    clq_pass_tensor(&launch, &axes);
    clq_pass_long(&launch, depth);
    clq_pass_long(&launch, indexes->stride[last] / clq_item_size(indexes));
    clq_pass_long(&launch, options[FROM_END].integer);
    clq_pass_tensor(&launch, &fault);
    view_as_result(arguments, &from, &by);
    return clq_plan_pairs(plan, &launch, &from, &by, results) &&
           (!is_guarded || clq_plan_guard(plan, &fault, CLQ_VALUE_ERROR,
                                          "an index is beyond the ends of its axis"));
}

const clq_operator clq_op_gather = {
    .name = "gather",
    .operands = {{"x", CLQ_MOVABLE, CLQ_STRIDED}, {"indexes", CLQ_INTEGERS, CLQ_STRIDED}},
    .options =
        {
            CLQ_INTEGER_OPTION("axis"),
            CLQ_INTEGER_OPTION("batch_axes"),
            CLQ_INTEGER_OPTION("from_end"),  /* a negative index counts from the end */
            CLQ_INTEGER_OPTION("unguarded"), /* the caller knows that all are in range */
        },
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
};
