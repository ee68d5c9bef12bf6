/* Softmax along the last axis. The type of the table of exponentials chooses the arithmetic.
 * Only the one in floats reads the result's scale and zero point. If it `divides`, that scale is
 * the count of steps in 1. */
#include "ops/chain/elementwise.h"
#include "ops/common/checks.h"
#include "ops/nn/nn.h"
#include "plan/segments.h"

enum { X, TABLE, RECIPROCALS };
enum { DTYPE, SCALE, ZERO_POINT, DIVIDES };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *x = &arguments->operands[X];
    const clq_option *dtype = &arguments->options[DTYPE];
    results[0] = clq_tensor_of(dtype->given ? (clq_dtype)dtype->integer : x->dtype, &x->shape);
    return clq_check_axes("x", x, 1, "[..., classes]", status) &&
           clq_check_table(&arguments->operands[TABLE], x->dtype, status);
}

static bool as_layer(const clq_variant *variant, const clq_arguments *arguments,
                     const clq_tensor *result, clq_layer *layer) {
    (void)variant;
    const clq_tensor *x = &arguments->operands[X], *table = &arguments->operands[TABLE];
    const int64_t length = clq_shape_size(&x->shape, -1);
    if (clq_item_size(result) != 1 || !clq_describe_pieces(x, length, layer)) return false;
    clq_descriptor *row = &layer->descriptor;
    row->kind = CLQ_SOFTMAX_LAYER;
    row->softmax =
        (clq_softmax){table->dtype == CLQ_FLOAT32, (int)arguments->options[DIVIDES].integer,
                      (int)arguments->options[ZERO_POINT].integer, clq_sign_bit(result->dtype),
                      (float)arguments->options[SCALE].floating};
    layer->sources[CLQ_SOURCE_TABLE] = *table;
    layer->constant_bytes = clq_byte_count(table);
    layer->constant_parts = 1;
    layer->cycles = row->rows * (50 + 8 * length);
    return true;
}

/* Larger teams end sooner, but only while the device has items to spare. */
static bool plan_rows(clq_plan *plan, const clq_launch *launch, const clq_tensor *x) {
    const int64_t length = clq_shape_size(&x->shape, -1);
    const int per_item = clq_count(x) / 4 <= clq_resident_items(plan) ? 4 : 16;
    const clq_segments rows = {clq_count(x) / length, length, length, .lanes = 1,
                               .vectors_per_item = per_item};
    return clq_plan_segments(plan, launch, &rows);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *x = &arguments->operands[X], *table = &arguments->operands[TABLE];
    const clq_dtype_info *type = &clq_dtypes[results[0].dtype];
    const float scale = (float)arguments->options[SCALE].floating;
    clq_launch launch = {.path = "nn/softmax.cl"};
    clq_define_type(&launch, "RESULT", clq_bits_of(results[0].dtype));
    clq_pass_codes(&launch, x);
    clq_pass_tensor(&launch, table);
    clq_pass_tensor(&launch, &results[0]);
    clq_pass_long(&launch, type->kind == 'i' ? INT64_C(1) << (8 * type->size - 1) : 0);
    clq_pass_long(&launch, table->dtype == CLQ_FLOAT32);
    clq_pass_long(&launch, arguments->options[DIVIDES].integer);
    clq_pass(&launch, &scale, sizeof scale);
    clq_pass_long(&launch, arguments->options[ZERO_POINT].integer);
    return plan_rows(plan, &launch, x);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_window_widen(window, -1);
    clq_narrow(&arguments->operands[X], 0, window, 0);
}

const clq_operator clq_op_nn_softmax = {
    .name = "nn_softmax",
    .operands = {{"x", CLQ_BYTES, CLQ_DENSE},
                 {"table", CLQ_ONLY(CLQ_INT32) | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE}},
    .options = {{.name = "dtype", .kind = CLQ_DTYPE, .types = CLQ_BYTES | CLQ_ONLY(CLQ_INT16)},
                CLQ_FLOATING_OPTION("scale"),
                CLQ_INTEGER_OPTION("zero_point"),
                CLQ_INTEGER_OPTION("divides")},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
    .as_layer = as_layer,
};

static bool check_wide(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    return check(arguments, results, status) &&
           clq_check_table(&arguments->operands[RECIPROCALS], CLQ_INT16, status);
}

static bool plan_wide(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_launch launch = {.path = "nn/wide_softmax.cl"};
    for (int i = X; i <= RECIPROCALS; i++) clq_pass_tensor(&launch, &arguments->operands[i]);
    clq_pass_tensor(&launch, &results[0]);
    return plan_rows(plan, &launch, &arguments->operands[X]);
}

const clq_operator clq_op_nn_wide_softmax = {
    .name = "nn_wide_softmax",
    .operands = {{"x", CLQ_ONLY(CLQ_INT16), CLQ_DENSE},
                 {"table", CLQ_ONLY(CLQ_INT16), CLQ_DENSE},
                 {"reciprocals", CLQ_ONLY(CLQ_INT16), CLQ_DENSE}},
    .variants = &clq_only_portable,
    .check = check_wide,
    .plan = plan_wide,
    .narrow = narrow,
};
