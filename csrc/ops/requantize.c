#include "ops/epilogue.h"
#include "ops/operators.h"
#include "plan/segments.h"

enum { ACC, STAGE };

bool clq_plan_requantize(clq_plan *plan, const clq_tensor *sums, const clq_output *output) {
    clq_launch launch = {.path = "stage/requantize.cl"};
    clq_pass_tensor(&launch, sums);
    return clq_plan_epilogue(plan, &launch, output, NULL) &&
           clq_plan_vectors(plan, &launch, clq_shape_count(&output->rows), output->columns);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_shape *shape = &arguments->operands[ACC].shape;
    const clq_shape rows = clq_shape_without_last(shape, 1);
    clq_dtype dtype;
    if (!clq_check_stage(&arguments->operands[STAGE], arguments->options, &rows,
                         clq_shape_size(shape, -1), &dtype, status)) {
        return false;
    }
    results[0] = clq_tensor_of(dtype, shape);
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *acc = &arguments->operands[ACC];
    const clq_output output = {
        .stage = {&arguments->operands[STAGE], arguments->options},
        .result = results[0],
        .rows = clq_shape_without_last(&acc->shape, 1),
        .columns = clq_shape_size(&acc->shape, -1),
    };
    return clq_plan_requantize(plan, acc, &output);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_narrow(&arguments->operands[ACC], 0, window, 0);
    clq_narrow_stage(&arguments->operands[STAGE], window);
}

const clq_operator clq_op_requantize = {
    .name = "requantize",
    .operands = {{"acc", CLQ_ONLY(CLQ_INT32), CLQ_DENSE}, CLQ_STAGE_OPERANDS},
    .options = {CLQ_STAGE_OPTIONS},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
