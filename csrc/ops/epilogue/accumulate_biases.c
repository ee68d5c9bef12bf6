#include "ops/common/checks.h"
#include "plan/streams.h"

enum { ACCUM, BIASES };
#define TYPES (CLQ_ONLY(CLQ_FLOAT32) | CLQ_ONLY(CLQ_FLOAT16))

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *accum = &arguments->operands[ACCUM];
    const clq_tensor *biases = &arguments->operands[BIASES];
    if (!clq_check_axes("accum", accum, 1, "[..., N]", status)) return false;
    if (!clq_check_per_column("biases", biases, clq_shape_size(&accum->shape, -1), status))
        return false;
    if (biases->dtype != accum->dtype) {
        return clq_fail(status, CLQ_TYPE_ERROR, "biases must be %s, like accum, not %s",
                        clq_dtypes[accum->dtype].name, clq_dtypes[biases->dtype].name);
    }
    results[0] = clq_tensor_of(accum->dtype, &accum->shape);
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *biases = &arguments->operands[BIASES];
    clq_launch launch = {.path = "epilogue/accumulate_biases.cl"};
    clq_define_type(&launch, "FLOAT", biases->dtype);
    clq_pass_tensor(&launch, &results[0]);
    clq_pass_tensor(&launch, biases);
    return clq_plan_map(plan, &launch, &results[0], &results[0], clq_count(biases));
}

const clq_operator clq_op_accumulate_biases = {
    .name = "accumulate_biases",
    .operands = {{"accum", TYPES, CLQ_INITIAL}, {"biases", TYPES, CLQ_DENSE}},
    .variants = &clq_only_portable,
    .elementwise = 1U << ACCUM,
    .check = check,
    .plan = plan_call,
    .narrow = clq_narrow_elementwise,
};
