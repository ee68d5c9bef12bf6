/* Joins arrays along an axis, each through a table of its own if there are tables. With a single
 * array it is a dense copy, which is all that a transpose needs. */
#include "ops/chain/join.h"
#include "ops/nn/nn.h"
#include "plan/copy.h"

enum { MOST_PARTS = 9, TABLES = MOST_PARTS };

static int part_count(const clq_arguments *arguments) {
    int count = 1;
    while (count < MOST_PARTS && clq_is_given(&arguments->operands[count])) count++;
    return count;
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *parts = arguments->operands, *tables = &parts[TABLES];
    const int64_t axis = arguments->options[0].integer;
    const int count = part_count(arguments);
    clq_shape shape = parts[0].shape;
    bool fit = axis >= 0 && axis < clq_max(shape.ndim, count == 1);
    for (int i = 1; fit && i < count; i++) {
        clq_shape other = parts[i].shape;
        other.size[axis] = shape.size[axis];
        fit = parts[i].dtype == parts[0].dtype && clq_shape_equal(&other, &shape);
        shape.size[axis] = clq_min(shape.size[axis] + parts[i].shape.size[axis], CLQ_TOO_LARGE);
    }
    if (clq_is_given(tables)) {
        fit = fit && tables->dtype == parts[0].dtype && clq_count(tables) == (int64_t)count * 256;
    }
    results[0] = clq_tensor_of(parts[0].dtype, &shape);
    return fit || clq_fail(status, CLQ_VALUE_ERROR,
                           "the arrays must have one type, and one shape but for the axis");
}

static bool plan_rescaled(clq_plan *plan, clq_tensor *part, const clq_tensor *tables, int index) {
    clq_tensor table = *tables, rescaled = clq_tensor_of(part->dtype, &part->shape);
    clq_cut(&table, 0, index, index + 1);
    if (!clq_plan_dense(plan, part, part->dtype) || !clq_plan_allocate(plan, &rescaled) ||
        !clq_plan_lookup(plan, part, &table, &rescaled)) {
        return false;
    }
    *part = rescaled;
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *tables = &arguments->operands[TABLES];
    const int axis = (int)arguments->options[0].integer;
    clq_tensor place = results[0];
    for (int i = 0; i < part_count(arguments); i++) {
        clq_tensor *part = &arguments->operands[i];
        if (clq_count(part) == 0) continue;
        place.shape = part->shape;
        if (clq_is_given(tables) && !plan_rescaled(plan, part, tables, i)) return false;
        if (!clq_plan_copy(plan, part, &place)) return false;
        if (axis < part->shape.ndim) place.offset += part->shape.size[axis] * place.stride[axis];
    }
    return true;
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    int64_t origin = 0;
    for (int i = 0; i < part_count(arguments); i++) {
        clq_tensor *part = &arguments->operands[i];
        for (int axis = 0; axis < part->shape.ndim; axis++) {
            const bool joined = axis == arguments->options[0].integer;
            const int64_t size = part->shape.size[axis];
            clq_cut_placed(part, axis, joined ? origin : 0, window);
            if (joined) origin += size;
        }
    }
}

static bool as_layer(const clq_variant *variant, const clq_arguments *arguments,
                     const clq_tensor *result, clq_layer *layer) {
    (void)variant;
    const clq_tensor *parts = arguments->operands;
    const int count = part_count(arguments), axis = (int)arguments->options[0].integer;
    if (clq_is_given(&parts[TABLES])) return false;
    return count == 1 ? clq_describe_copy(parts, layer)
                      : clq_describe_join(parts, count, axis, result, layer);
}

#define PART(index) {"x" #index, CLQ_OPTIONAL | CLQ_MOVABLE, CLQ_STRIDED}

const clq_operator clq_op_nn_concatenate = {
    .name = "nn_concatenate",
    .operands = {{"x", CLQ_MOVABLE, CLQ_STRIDED},
                 PART(1),
                 PART(2),
                 PART(3),
                 PART(4),
                 PART(5),
                 PART(6),
                 PART(7),
                 PART(8),
                 {"tables", CLQ_OPTIONAL | CLQ_BYTES, CLQ_DENSE}},
    .options = {CLQ_INTEGER_OPTION("axis")},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
    .as_layer = as_layer,
};
