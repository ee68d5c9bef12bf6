/* Floats in and out: quantize x, multiply, dequantize. It serves Linear and the hybrid layer, as
 * one plan, so that the codes never leave the device. */
#include <inttypes.h>

#include "ops/operators.h"
#include "ops/product.h"
#include "ops/quantize.h"

enum { X, WEIGHTS, WEIGHT_ZERO_POINT, INPUT_SCALE, STAGE };
enum { MATCH, STAGE_OPTIONS };
enum { MATCH_ONE, MATCH_TFLITE };
static const char *const MATCHES[] = {"one", "tflite", NULL};

/* The weights arrive as [in, out]; users know them as [out, in]. */
static bool check_features(const clq_shape *x, const clq_shape *weights, clq_status *status) {
    if (weights->ndim != 2) {
        return clq_fail(status, CLQ_VALUE_ERROR, "weights must be [out, in], but have %d axes",
                        weights->ndim);
    }
    const int64_t features = clq_shape_size(x, -1);
    return features == weights->size[0] ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "x has shape %s, but the weights are [out, in] = (%" PRId64 ", %" PRId64
                    "), so its last axis must be %" PRId64 "%s",
                    clq_shape_text(x).text, weights->size[1], weights->size[0], weights->size[0],
                    features == weights->size[1] ? ". Are the weights transposed?" : "");
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    const clq_shape *weights = &operands[WEIGHTS].shape;
    const clq_shape rows = clq_shape_without_last(&operands[X].shape, 1);
    const int64_t columns = clq_shape_size(weights, -1);
    clq_dtype dtype;
    if (!clq_check_axes("x", &operands[X], 1, "[..., in]", status) ||
        !check_features(&operands[X].shape, weights, status) ||
        !clq_check_product_size(clq_shape_count(&rows), columns, weights->size[0], status) ||
        !clq_check_stage(&operands[STAGE], &arguments->options[STAGE_OPTIONS], &rows, columns,
                         &dtype, status)) {
        return false;
    }
    const clq_shape shape = clq_shape_with(&rows, columns);
    results[0] = clq_tensor_of(dtype, &shape);
    return true;
}

static bool plan_codes(clq_plan *plan, clq_arguments *arguments, const clq_product *product) {
    clq_tensor *operands = arguments->operands;
    clq_tensor *row_scale = &operands[STAGE + CLQ_STAGE_ROW_SCALE];
    if (clq_is_given(&operands[INPUT_SCALE])) {
        *row_scale = operands[INPUT_SCALE];
        return clq_plan_quantize_tensor(plan, &operands[X], row_scale, &product->a);
    }
    const bool tflite = arguments->options[MATCH].integer == MATCH_TFLITE;
    *row_scale = clq_tensor_of(CLQ_FLOAT32, &product->output.rows);
    return clq_plan_allocate(plan, row_scale) &&
           clq_plan_quantize_rows(plan, &operands[X], tflite ? CLQ_HALF_AWAY : CLQ_HALF_EVEN,
                                  tflite, &product->a, row_scale);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *operands = arguments->operands;
    const clq_shape *weights = &operands[WEIGHTS].shape;
    const int64_t rows = clq_count(&results[0]) / weights->size[1];
    clq_product product = {
        .a = clq_tensor_of(CLQ_INT8, &(clq_shape){2, {rows, weights->size[0]}}),
        .b = operands[WEIGHTS],
        .b_zero_point = operands[WEIGHT_ZERO_POINT],
        .output = {.stage = {&operands[STAGE], &arguments->options[STAGE_OPTIONS]},
                   .result = results[0],
                   .rows = {1, {rows}},
                   .columns = weights->size[1]},
    };
    return clq_plan_allocate(plan, &product.a) && plan_codes(plan, arguments, &product) &&
           clq_plan_product(plan, &product);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_tensor *operands = arguments->operands;
    clq_narrow_matrices(&operands[X], &operands[WEIGHTS], window);
    clq_narrow_columns(&operands[WEIGHT_ZERO_POINT], window);
    clq_narrow_stage(&operands[STAGE], window);
}

const clq_operator clq_op_linear = {
    .name = "linear",
    .operands =
        {
            {"x", CLQ_REALS, CLQ_DENSE},
            {"weights", CLQ_ONLY(CLQ_INT8), CLQ_WEIGHTS},
            {"weight_zero_point", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT8), CLQ_PARAMETER},
            {"input_scale", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_PARAMETER},
            CLQ_STAGE_OPERANDS,
        },
    .options = {{.name = "match", .kind = CLQ_WORD, .words = MATCHES}, CLQ_STAGE_OPTIONS},
    .variants = &clq_product_variants,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
