/* The places of the `count` greatest values along the last axis, in order, or of the least. Of
 * equal values the first goes ahead. */
#include "ops/general/general.h"

enum { COUNT, TAKES_LEAST };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    clq_shape shape = arguments->operands[0].shape;
    const int64_t count = arguments->options[COUNT].integer;
    if (!shape.ndim || count < 0 || count > shape.size[shape.ndim - 1]) {
        return clq_fail(status, CLQ_VALUE_ERROR, "it cannot take %lld from each row of %s",
                        (long long)count, clq_shape_text(&shape).text);
    }
    shape.size[shape.ndim - 1] = count;
    results[0] = clq_tensor_of(CLQ_INT64, &shape);
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *x = &arguments->operands[0];
    const int64_t length = clq_shape_size(&x->shape, -1);
    clq_launch launch = {.path = "general/top.cl"};
    clq_pass_typed(&launch, x);
    clq_pass_tensor(&launch, results);
    clq_pass_long(&launch, arguments->options[COUNT].integer);
    clq_pass_long(&launch, arguments->options[TAKES_LEAST].integer != 0);
    return clq_plan_rows(plan, &launch, clq_count(x) / length, length);
}

const clq_operator clq_op_top = {
    .name = "top",
    .operands = {{"x", CLQ_NUMBERS, CLQ_DENSE}},
    .options = {CLQ_INTEGER_OPTION("count"), CLQ_INTEGER_OPTION("takes_least")},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
};
