#include "graph/assign.h"

#include "plan/copy.h"

enum { BYTES, SOURCE };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    (void)status;
    results[0] = clq_tensor_of(CLQ_UINT8, &arguments->operands[BYTES].shape);
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor part = *(const clq_tensor *)arguments->details;
    part.buffer = results[0].buffer;
    part.offset += results[0].offset;
    return clq_plan_copy(plan, &arguments->operands[SOURCE], &part);
}

const clq_operator clq_op_assign = {
    .name = "assign",
    .operands = {{"bytes", CLQ_ONLY(CLQ_UINT8), CLQ_INITIAL}, {"x", CLQ_ANY_DTYPE, CLQ_STRIDED}},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
};
