/* Uploads, downloads and slice assignment. Placement does all the work. */
#include "plan/operator.h"

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    (void)status;
    results[0] = clq_tensor_of(arguments->operands[0].dtype, &arguments->operands[0].shape);
    return true;
}

static bool plan_nothing(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    (void)plan;
    (void)arguments;
    (void)results;
    return true;
}

const clq_operator clq_op_copy = {
    .name = "copy",
    .operands = {{"x", CLQ_ANY_DTYPE, CLQ_INITIAL}},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_nothing,
};
