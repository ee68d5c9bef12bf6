/* The two ends of a dynamic-range layer of LiteRT: floats to codes, a row at a time, and the sums
 * of a product of those codes back to floats. */
#include "ops/common/checks.h"
#include "plan/segments.h"

/* In the order of the kernels' own lists. */
static const char *const SCHEMES[] = {"symmetric", "asymmetric", "xnnpack", NULL};
static const char *const ORDERS[] = {"scales_first", "weight_first", "fused",
                                     "weight_first_in_fours", NULL};

/* The second result holds each row's scale and zero point. */
static bool check_codes(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *x = &arguments->operands[0];
    const clq_shape rows = clq_shape_without_last(&x->shape, 1);
    const clq_shape pairs = clq_shape_with(&rows, 2);
    results[0] = clq_tensor_of(CLQ_INT8, &x->shape);
    results[1] = clq_tensor_of(CLQ_FLOAT32, &pairs);
    return clq_check_axes("x", x, 1, "[..., W]", status);
}

static bool plan_codes(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_launch launch = {.path = "tflite/dynamic_codes.cl"};
    clq_pass_tensor(&launch, &arguments->operands[0]);
    clq_pass_tensor(&launch, &results[0]);
    clq_pass_tensor(&launch, &results[1]);
    clq_pass_long(&launch, arguments->options[0].integer);
    const int64_t width = clq_shape_size(&results[0].shape, -1);
    const clq_segments rows = {clq_count(&results[1]) / 2, width, clq_max(width, 1),
                               clq_natural_lanes(plan), 4};
    return clq_plan_segments(plan, &launch, &rows);
}

const clq_operator clq_op_dynamic_codes = {
    .name = "dynamic_codes",
    .operands = {{"x", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE}},
    .options = {{.name = "scheme", .kind = CLQ_WORD, .words = SCHEMES}},
    .variants = &clq_only_portable,
    .check = check_codes,
    .plan = plan_codes,
};

enum { ACC, ROW_PARAMETERS, WEIGHT_SUMS, WEIGHT_SCALE, BIAS };
enum { ORDER, LOW, HIGH };

static bool check_floats(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    const clq_shape *acc = &operands[ACC].shape;
    const int64_t columns = clq_shape_size(acc, -1);
    const clq_shape pairs = {2, {clq_shape_size(acc, -3), 2}};
    const clq_shape one_row = {2, {clq_shape_size(acc, -2), columns}};
    results[0] = clq_tensor_of(CLQ_FLOAT32, acc);
    if (acc->ndim != 3 || !clq_shape_equal(&operands[ROW_PARAMETERS].shape, &pairs) ||
        !clq_shape_equal(&operands[WEIGHT_SUMS].shape, &one_row)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "acc must be [R, P, N], row_parameters [R, 2] and weight_sums [P, N]");
    }
    return clq_check_per_column("weight_scale", &operands[WEIGHT_SCALE], columns, status) &&
           clq_check_per_column("bias", &operands[BIAS], columns, status);
}

static bool plan_floats(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_option *options = arguments->options;
    const int64_t *size = results[0].shape.size;
    const float bounds[2] = {(float)options[LOW].floating, (float)options[HIGH].floating};
    clq_launch launch = {.path = "tflite/dynamic_floats.cl"};
    for (int i = ACC; i <= BIAS; i++) clq_pass_tensor(&launch, &arguments->operands[i]);
    clq_pass_tensor(&launch, &results[0]);
    clq_pass_long(&launch, size[1]);
    clq_pass_long(&launch, options[ORDER].integer);
    clq_pass(&launch, bounds, sizeof bounds);
    return clq_plan_vectors(plan, &launch, size[0] * size[1], size[2]);
}

const clq_operator clq_op_dynamic_floats = {
    .name = "dynamic_floats",
    .operands =
        {
            {"acc", CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
            {"row_parameters", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"weight_sums", CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
            {"weight_scale", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"bias", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
        },
    .options =
        {
            {.name = "order", .kind = CLQ_WORD, .words = ORDERS},
            {.name = "low", .kind = CLQ_FLOATING},
            {.name = "high", .kind = CLQ_FLOATING},
        },
    .variants = &clq_only_portable,
    .check = check_floats,
    .plan = plan_floats,
};
