#include "ops/common/checks.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { BIAS, SCALE };
#define TYPES (CLQ_ONLY(CLQ_FLOAT32) | CLQ_ONLY(CLQ_FLOAT64))

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_shape *bias = &arguments->operands[BIAS].shape;
    const clq_shape *scale = &arguments->operands[SCALE].shape;
    clq_shape both;
    if (!clq_shape_broadcast(bias, scale, &both)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "bias has shape %s and scale has shape %s, which do not broadcast",
                        clq_shape_text(bias).text, clq_shape_text(scale).text);
    }
    results[0] = clq_tensor_of(CLQ_INT32, &both);
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *bias = &arguments->operands[BIAS];
    clq_tensor *scale = &arguments->operands[SCALE];
    clq_tensor overflow;
    if (!clq_plan_parameter(plan, bias, &results[0].shape) ||
        !clq_plan_parameter(plan, scale, &results[0].shape) || !clq_plan_flag(plan, &overflow)) {
        return false;
    }
    clq_launch launch = {.path = "quantize/bias.cl"};
    clq_define_type(&launch, "BIAS", bias->dtype);
    clq_define_type(&launch, "SCALE", scale->dtype);
    clq_pass_parameter(&launch, bias, 0);
    clq_pass_parameter(&launch, scale, 0);
    clq_pass_tensor(&launch, &results[0]);
    clq_pass_tensor(&launch, &overflow);
    return clq_plan_items(plan, &launch, 1, clq_count(&results[0])) &&
           clq_plan_guard(plan, &overflow, CLQ_OVERFLOW_ERROR,
                          "bias / scale does not fit int32. Use a larger scale, or keep the bias "
                          "in float with Dequantize(bias=...)");
}

const clq_operator clq_op_quantize_bias = {
    .name = "quantize_bias",
    .operands = {{"bias", TYPES, CLQ_PARAMETER}, {"scale", TYPES, CLQ_PARAMETER}},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = clq_narrow_elementwise,
};
