/* Floats in and out: quantize x, multiply, dequantize. It serves Linear and the hybrid layer, as
 * one plan, so that the codes never leave the device. */
#include "ops/matmul/linear.h"

#include <inttypes.h>

#include "ops/accumulator/stepping.h"
#include "ops/common/checks.h"
#include "ops/grouped/gemv.h"
#include "ops/matmul/product.h"
#include "ops/matmul/weights.h"
#include "ops/quantize/hadamard.h"
#include "ops/quantize/quantize.h"

enum { X = CLQ_LINEAR_X, WEIGHTS = CLQ_LINEAR_WEIGHTS, STAGE = CLQ_LINEAR_STAGE };
enum { WEIGHT_ZERO_POINT = CLQ_LINEAR_OPERAND_COUNT };
enum { MATCH = CLQ_LINEAR_MATCH, SUMS_FIT = CLQ_LINEAR_SUMS_FIT };
enum {
    STAGE_OPTIONS = CLQ_LINEAR_STAGE_OPTIONS,
    ACCUMULATOR = STAGE_OPTIONS + CLQ_STAGE_OPTION_COUNT,
    ROTATION = ACCUMULATOR + CLQ_ACCUMULATOR_OPTION_COUNT,
    WIDE_INPUTS,
};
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

bool clq_check_linear(const clq_tensor *operands, const clq_option *stage_options,
                      clq_tensor *result, clq_status *status) {
    const clq_shape *weights = &operands[WEIGHTS].shape;
    const clq_shape rows = clq_shape_without_last(&operands[X].shape, 1);
    const int64_t columns = clq_shape_size(weights, -1);
    clq_dtype dtype;
    if (!clq_check_axes("x", &operands[X], 1, "[..., in]", status) ||
        !check_features(&operands[X].shape, weights, status) ||
        !clq_check_product_size(clq_shape_count(&rows), columns, weights->size[0], status) ||
        !clq_check_per_column("smoothing", &operands[CLQ_LINEAR_SMOOTHING], weights->size[0],
                              status) ||
        !clq_check_stage(&operands[STAGE], stage_options, &rows, columns, &dtype, status)) {
        return false;
    }
    const clq_shape shape = clq_shape_with(&rows, columns);
    *result = clq_tensor_of(dtype, &shape);
    return true;
}

clq_output clq_linear_output(clq_tensor *operands, const clq_option *stage_options,
                             const clq_tensor *result) {
    const int64_t columns = operands[WEIGHTS].shape.size[1];
    return (clq_output){.stage = {&operands[STAGE], stage_options},
                        .result = *result,
                        .rows = {1, {clq_count(result) / columns}},
                        .columns = columns};
}

bool clq_plan_linear_codes(clq_plan *plan, clq_tensor *operands, bool as_tflite,
                           const clq_tensor *codes) {
    const clq_tensor *x = &operands[X];
    const clq_tensor *smoothing = &operands[CLQ_LINEAR_SMOOTHING];
    clq_tensor *row_scale = &operands[STAGE + CLQ_STAGE_ROW_SCALE];
    clq_row_quantizing how = {.rounding = as_tflite ? CLQ_HALF_AWAY : CLQ_HALF_EVEN,
                              .by_reciprocal = as_tflite,
                              .smoothing = clq_is_given(smoothing) ? smoothing : NULL};
    if (!clq_is_given(&operands[CLQ_LINEAR_INPUT_SCALE])) {
        *row_scale = clq_vector_of(CLQ_FLOAT32, codes->shape.size[0]);
        return clq_plan_allocate(plan, row_scale) &&
               clq_plan_quantize_rows(plan, x, &how, codes, row_scale);
    }
    *row_scale = operands[CLQ_LINEAR_INPUT_SCALE];
    how.fixed_scale = row_scale;
    const bool ignores_rows =
        !how.smoothing && codes->dtype != CLQ_FLOAT32 && clq_count(codes) == clq_count(x);
    return ignores_rows ? clq_plan_quantize_tensor(plan, x, row_scale, codes)
                        : clq_plan_quantize_rows(plan, x, &how, codes, NULL);
}

static clq_dtype code_type(const clq_arguments *arguments) {
    return arguments->options[WIDE_INPUTS].integer ? CLQ_INT16 : CLQ_INT8;
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    return clq_check_linear(arguments->operands, &arguments->options[STAGE_OPTIONS], &results[0],
                            status) &&
           clq_check_rotation(&arguments->options[ROTATION], status) &&
           clq_check_sums(code_type(arguments), &(clq_tensor){0}, &arguments->options[ACCUMULATOR],
                          &results[0].dtype, status);
}

/* As a grouped layer with one group, whose scale is the stage's. That gives the same bits. */
static clq_gemv as_gemv(const clq_tensor *operands, const clq_output *output) {
    const int64_t depth = operands[WEIGHTS].shape.size[0];
    return (clq_gemv){
        .job = {.rows = output->rows.size[0],
                .columns = output->columns,
                .depth = depth,
                .group_size = clq_round_up(depth, CLQ_GEMV_SPAN),
                .weights = {.element = &clq_elements[CLQ_ELEMENT_int8]},
                .input = CLQ_INT8,
                .has_zero_points = clq_is_given(&operands[WEIGHT_ZERO_POINT])},
        .weights = {.packed = operands[WEIGHTS], .zero_points = operands[WEIGHT_ZERO_POINT]},
        .x = &operands[X],
        .input_scale = &operands[CLQ_LINEAR_INPUT_SCALE],
        .smoothing = &operands[CLQ_LINEAR_SMOOTHING],
        .signed_fields = true,
        .output = output};
}

static bool has_columns(const clq_plan *plan, const clq_product *product) {
    if (product->b.packing) return product->b.packing == CLQ_COLUMNS;
    return plan->variant->layout == CLQ_COLUMNS &&
           !clq_is_skinny_product(plan, product, CLQ_COLUMNS);
}

/* That kernel has no guard, so no sum may be able to overflow. */
static bool has_gemv_form(const clq_plan *plan, const clq_product *product) {
    const clq_tensor *zero_point = &product->b_zero_point;
    const clq_output *output = &product->output;
    const bool by_column =
        zero_point->buffer && clq_is_dense(zero_point) && clq_count(zero_point) == output->columns;
    return !output->wide_bits && has_columns(plan, product) &&
           product->b.shape.size[0] <= INT32_MAX / (128 * 255) &&
           clq_dtypes[output->result.dtype].kind == 'f' && (by_column || !clq_is_given(zero_point));
}

static bool plan_gemv(clq_plan *plan, clq_gemv gemv, clq_choice choice) {
    const clq_tensor given = gemv.weights.packed;
    if (!given.packing &&
        !clq_plan_pack(plan, &given, CLQ_COLUMNS, false, NULL, &gemv.weights.packed)) {
        return false;
    }
    gemv.weights.column_words = clq_packed_depth(&gemv.weights.packed) / 4;
    return clq_plan_gemv(plan, &gemv, choice);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *operands = arguments->operands;
    const clq_option *rotation = &arguments->options[ROTATION];
    if (!clq_plan_rotated(plan, rotation, &operands[X], &operands[CLQ_LINEAR_SMOOTHING]))
        return false;
    const clq_accumulator accumulator = clq_accumulator_of(
        &arguments->options[ACCUMULATOR], operands[WEIGHTS].shape.size[0], &(clq_tensor){0});
    const bool is_proved = arguments->options[SUMS_FIT].integer != 0; /* by the caller */
    clq_product product = {
        .b = operands[WEIGHTS],
        .b_zero_point = operands[WEIGHT_ZERO_POINT],
        .wraps = is_proved || accumulator.summing != CLQ_CHECKED,
        .output = clq_linear_output(operands, &arguments->options[STAGE_OPTIONS], &results[0]),
    };
    const clq_shape codes = clq_shape_with(&product.output.rows, product.b.shape.size[0]);
    product.a = clq_tensor_of(code_type(arguments), &codes);
    product.output.wide_bits = clq_wide_bits(product.a.dtype, &arguments->options[ACCUMULATOR]);
    const bool as_tflite = arguments->options[MATCH].integer == MATCH_TFLITE;
    if (!as_tflite && accumulator.summing <= CLQ_AS_INT32 && has_gemv_form(plan, &product)) {
        const clq_gemv gemv = as_gemv(operands, &product.output);
        const clq_choice choice = clq_choose_gemv(plan, &gemv);
        if (choice.rows) return plan_gemv(plan, gemv, choice);
    }
    return clq_plan_allocate(plan, &product.a) &&
           clq_plan_linear_codes(plan, operands, as_tflite, &product.a) &&
           clq_plan_accumulated_product(plan, &accumulator, product);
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
            CLQ_LINEAR_OPERANDS,
            {"weight_zero_point", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT8), CLQ_PARAMETER},
        },
    .options = {{.name = "match", .kind = CLQ_WORD, .words = MATCHES},
                CLQ_INTEGER_OPTION("sums_fit"),
                CLQ_STAGE_OPTIONS,
                CLQ_ACCUMULATOR_OPTIONS,
                CLQ_INTEGER_OPTION("rotation"),
                CLQ_INTEGER_OPTION("wide_inputs")},
    .variants = &clq_product_variants,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
