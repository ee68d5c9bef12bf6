/* The width that each column's or filter's sums need, whatever the input. */
#include "ops/common/checks.h"
#include "ops/matmul/weights.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { WEIGHTS, ZERO_POINT, BIAS };
/* The inputs' extremes are given less their zero point. */
enum { ARE_FILTERS, LOW, HIGH };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    const clq_shape *shape = &operands[WEIGHTS].shape;
    const bool are_filters = arguments->options[ARE_FILTERS].integer != 0;
    if (are_filters ? shape->ndim != 4 : shape->ndim < 2) {
        return clq_fail(status, CLQ_VALUE_ERROR, "weights must have shape %s, not %s",
                        are_filters ? "[O, KH, KW, C / groups] or [O, C / groups, KH, KW]"
                                    : "[..., K, N]",
                        clq_shape_text(shape).text);
    }
    const clq_shape batches = clq_shape_without_last(shape, are_filters ? 4 : 2);
    const int64_t count = clq_shape_size(shape, are_filters ? 0 : -1);
    const clq_shape sums = clq_shape_with(&batches, count);
    const char *per = are_filters ? "filter" : "column";
    results[0] = clq_tensor_of(CLQ_INT32, &sums);
    return clq_check_zero_point("weight_zero_point", &operands[ZERO_POINT], operands[WEIGHTS].dtype,
                                status) &&
           clq_check_parameter("weight_zero_point", &operands[ZERO_POINT], &sums, per, status) &&
           clq_check_parameter("bias", &operands[BIAS], &(clq_shape){1, {count}}, per, status);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *operands = arguments->operands;
    const clq_option *options = arguments->options;
    clq_tensor rows = operands[WEIGHTS];
    if (!clq_plan_unpacked(plan, &rows)) return false;
    if (!options[ARE_FILTERS].integer) rows = clq_transposed(&rows);
    if (!clq_plan_dense(plan, &rows, rows.dtype) ||
        !clq_plan_parameter(plan, &operands[ZERO_POINT], &results[0].shape) ||
        !clq_plan_parameter(plan, &operands[BIAS], &results[0].shape)) {
        return false;
    }
    const int32_t codes[4] = {(int32_t)options[LOW].integer, (int32_t)options[HIGH].integer,
                              rows.dtype == CLQ_INT8 ? 0x80 : 0};
    clq_launch launch = {.path = "accumulator/bits.cl"};
    clq_pass_bytes(&launch, &rows);
    clq_pass_tensor(&launch, &results[0]);
    clq_pass_parameter(&launch, &operands[ZERO_POINT], 0);
    clq_pass_parameter(&launch, &operands[BIAS], 0);
    clq_pass(&launch, codes, sizeof codes);
    const int64_t count = clq_count(&results[0]), depth = clq_count(&rows) / count;
    return clq_plan_segments(
        plan, &launch,
        &(clq_segments){count, depth, clq_max(depth, 1), clq_natural_lanes(plan), 4});
}

const clq_operator clq_op_accumulator_bits = {
    .name = "accumulator_bits",
    .operands =
        {
            {"weights", CLQ_BYTES, CLQ_WEIGHTS},
            {"weight_zero_point", CLQ_OPTIONAL | CLQ_BYTES, CLQ_PARAMETER},
            {"bias", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT32), CLQ_PARAMETER},
        },
    .options = {CLQ_INTEGER_OPTION("are_filters"), CLQ_INTEGER_OPTION("low"),
                CLQ_INTEGER_OPTION("high")},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
};
