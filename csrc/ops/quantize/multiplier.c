#include "ops/common/checks.h"
#include "ops/quantize/quantize.h"
#include "plan/copy.h"
#include "plan/segments.h"

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    (void)status;
    results[0] = results[1] = clq_tensor_of(CLQ_INT32, &arguments->operands[0].shape);
    return true;
}

bool clq_plan_multipliers(clq_plan *plan, const clq_tensor *scale, const clq_tensor *multipliers,
                          const clq_tensor *shifts, const clq_tensor *refused) {
    clq_launch launch = {.path = "quantize/multiplier.cl"};
    clq_define_type(&launch, "SCALE", scale->dtype);
    clq_pass_parameter(&launch, scale, 0);
    clq_pass_tensor(&launch, multipliers);
    clq_pass_tensor(&launch, shifts);
    clq_pass_tensor(&launch, refused);
    return clq_plan_items(plan, &launch, 1, clq_count(multipliers));
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *scale = &arguments->operands[0];
    clq_tensor too_large;
    return clq_plan_parameter(plan, scale, &results[0].shape) && clq_plan_flag(plan, &too_large) &&
           clq_plan_multipliers(plan, scale, &results[0], &results[1], &too_large) &&
           clq_plan_guard(plan, &too_large, CLQ_VALUE_ERROR,
                          "scale must be from 0 to below 2**30, so that the shift is 30 at most");
}

const clq_operator clq_op_quantize_multiplier = {
    .name = "quantize_multiplier",
    .operands = {{"scale", CLQ_ONLY(CLQ_FLOAT32) | CLQ_ONLY(CLQ_FLOAT64), CLQ_PARAMETER}},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = clq_narrow_elementwise,
};
