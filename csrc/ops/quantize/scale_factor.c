#include "ops/common/checks.h"
#include "ops/reduce/reduction.h"

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *x = &arguments->operands[0];
    const clq_shape rows = clq_shape_without_last(&x->shape, 1);
    results[0] = clq_tensor_of(CLQ_FLOAT32, &rows);
    return clq_check_axes("x", x, 1, "[..., W]", status);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    return clq_plan_amax(plan, &arguments->operands[0], NULL, INT8_MAX, &results[0]);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_narrow(&arguments->operands[0], 1, window, 0);
}

const clq_operator clq_op_scale_factor = {
    .name = "scale_factor",
    .operands = {{"x", CLQ_ANY_FLOAT, CLQ_DENSE}},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
