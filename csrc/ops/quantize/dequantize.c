#include "ops/common/checks.h"
#include "ops/quantize/cast.h"

enum { Q, SCALE, ZERO_POINT };
enum { DTYPE = CLQ_CHANNEL_OPTION_COUNT };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    results[0] = clq_tensor_of((clq_dtype)arguments->options[DTYPE].integer, &operands[Q].shape);
    return clq_check_zero_point("zero_point", &operands[ZERO_POINT], operands[Q].dtype, status) &&
           clq_check_channels(&operands[Q].shape, &operands[SCALE], arguments->options, status);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *operands = arguments->operands;
    clq_channels channels;
    if (!clq_channels_of(&operands[Q].shape, arguments->options, &channels, plan->status))
        return false;
    if (clq_element_of(operands[Q].dtype))
        return clq_plan_scaled_cast(plan, &operands[Q], &results[0], &channels, &operands[SCALE], 0,
                                    false);
    clq_launch launch = {.path = "quantize/dequantize.cl"};
    clq_define_type(&launch, "CODE", operands[Q].dtype);
    clq_define_type(&launch, "FLOAT", results[0].dtype);
    clq_pass_tensor(&launch, &operands[Q]);
    clq_pass_tensor(&launch, &results[0]);
    return clq_plan_channels(plan, &launch, &channels, &operands[SCALE], &operands[ZERO_POINT],
                             &operands[Q], &results[0]);
}

const clq_operator clq_op_dequantize = {
    .name = "dequantize",
    .operands =
        {
            {"q", CLQ_CODES | CLQ_ONLY(CLQ_INT32) | CLQ_SMALL_FLOATS, CLQ_DENSE},
            {"scale", CLQ_ONLY(CLQ_FLOAT32), CLQ_PARAMETER},
            {"zero_point", CLQ_OPTIONAL | CLQ_CODES | CLQ_ONLY(CLQ_INT32), CLQ_PARAMETER},
        },
    .options = {CLQ_CHANNEL_OPTIONS, {.name = "dtype", .kind = CLQ_DTYPE, .types = CLQ_FLOATS}},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = clq_narrow_channels,
};
