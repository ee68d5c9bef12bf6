#include <inttypes.h>

#include "ops/accumulator/stepping.h"
#include "ops/chain/dense.h"
#include "ops/common/checks.h"

enum { A, B, A_ZERO_POINT, B_ZERO_POINT, BIAS, STAGE, POST = STAGE + CLQ_STAGE_OPERAND_COUNT };
enum { RESIDUAL = POST + CLQ_POST_RESIDUAL };
enum { ACCUMULATOR, STAGE_OPTIONS = ACCUMULATOR + CLQ_ACCUMULATOR_OPTION_COUNT };
enum { POST_OPTIONS = STAGE_OPTIONS + CLQ_STAGE_OPTION_COUNT };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    clq_shape shape;
    if (!clq_check_matrices(&operands[A], &operands[B], &shape, status)) return false;
    if (operands[B].dtype == CLQ_INT16 && operands[A].dtype != CLQ_INT16) {
        return clq_fail(status, CLQ_TYPE_ERROR, "b may be int16 only if a is, but a is %s",
                        clq_dtypes[operands[A].dtype].name);
    }
    const clq_matrices matrices = clq_matrices_of(&operands[A], &operands[B]);
    const clq_shape *rows = &matrices.rows;
    const int64_t count = matrices.columns;
    const clq_shape columns = clq_shape_with(&matrices.batches, count);
    clq_dtype dtype;
    if (!clq_check_zero_point("a_zero_point", &operands[A_ZERO_POINT], operands[A].dtype, status) ||
        !clq_check_zero_point("b_zero_point", &operands[B_ZERO_POINT], operands[B].dtype, status) ||
        !clq_check_parameter("a_zero_point", &operands[A_ZERO_POINT], rows, "row", status) ||
        !clq_check_parameter("b_zero_point", &operands[B_ZERO_POINT], &columns, "column", status) ||
        !clq_check_parameter("bias", &operands[BIAS], &(clq_shape){1, {count}}, "column", status) ||
        !clq_check_stage(&operands[STAGE], &arguments->options[STAGE_OPTIONS], rows, count, &dtype,
                         status) ||
        !clq_check_sums(operands[A].dtype, &operands[BIAS], &arguments->options[ACCUMULATOR],
                        &dtype, status)) {
        return false;
    }
    results[0] = clq_tensor_of(dtype, &shape);
    return clq_check_post_ops(&operands[POST], operands[A].dtype, results, status);
}

static clq_accumulator accumulator_of(const clq_arguments *arguments) {
    const clq_tensor *operands = arguments->operands;
    return clq_accumulator_of(&arguments->options[ACCUMULATOR],
                              clq_shape_size(&operands[A].shape, -1), &operands[BIAS]);
}

static clq_product product_of(clq_arguments *arguments, const clq_tensor *result) {
    clq_tensor *operands = arguments->operands;
    const clq_matrices matrices = clq_matrices_of(&operands[A], &operands[B]);
    return (clq_product){
        .a = matrices.a,
        .b = matrices.b,
        .a_zero_point = operands[A_ZERO_POINT],
        .b_zero_point = operands[B_ZERO_POINT],
        .batches = matrices.batches,
        .wraps = accumulator_of(arguments).summing != CLQ_CHECKED,
        .output = {.stage = {&operands[STAGE], &arguments->options[STAGE_OPTIONS]},
                   .bias = operands[BIAS],
                   .result = *result,
                   .rows = matrices.rows,
                   .columns = matrices.columns,
                   .post = clq_post_ops_of(&operands[POST], &arguments->options[POST_OPTIONS]),
                   .wide_bits = clq_wide_bits(operands[A].dtype, &arguments->options[ACCUMULATOR])},
    };
}

static bool as_layer(const clq_variant *variant, const clq_arguments *arguments,
                     const clq_tensor *result, clq_layer *layer) {
    const clq_tensor *operands = arguments->operands;
    clq_arguments own = *arguments;
    const clq_product product = product_of(&own, result);
    return !product.output.wide_bits && operands[A].shape.ndim > 1 && operands[B].shape.ndim == 2 &&
           clq_describe_product(variant, &product, accumulator_of(arguments).summing, layer);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    if (!clq_plan_residual(plan, &arguments->operands[RESIDUAL])) return false;
    const clq_accumulator accumulator = accumulator_of(arguments);
    return clq_plan_accumulated_product(plan, &accumulator, product_of(arguments, results));
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_tensor *operands = arguments->operands;
    const clq_window full = clq_narrow_matrices(&operands[A], &operands[B], window);
    clq_narrow(&operands[A_ZERO_POINT], 0, &full, 1);
    clq_narrow(&operands[B_ZERO_POINT], 1, &full, 2);
    clq_narrow_columns(&operands[B_ZERO_POINT], &full);
    clq_narrow_columns(&operands[BIAS], &full);
    clq_narrow_stage(&operands[STAGE], &full);
    clq_narrow(&operands[RESIDUAL], 0, window, 0);
}

const clq_operator clq_op_matmul = {
    .name = "matmul",
    .operands =
        {
            {"a", CLQ_FACTORS, CLQ_DENSE},
            {"b", CLQ_FACTORS, CLQ_WEIGHTS},
            {"a_zero_point", CLQ_OPTIONAL | CLQ_FACTORS, CLQ_PARAMETER},
            {"b_zero_point", CLQ_OPTIONAL | CLQ_FACTORS, CLQ_PARAMETER},
            {"bias", CLQ_OPTIONAL | CLQ_SUMS, CLQ_PARAMETER},
            CLQ_STAGE_OPERANDS,
            CLQ_POST_OPERANDS,
        },
    .options = {CLQ_ACCUMULATOR_OPTIONS, CLQ_STAGE_OPTIONS, CLQ_POST_OPTIONS},
    .variants = &clq_product_variants,
    .elementwise = 1U << RESIDUAL,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
    .as_layer = as_layer,
};
