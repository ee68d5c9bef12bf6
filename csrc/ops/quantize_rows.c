#include "ops/operators.h"
#include "ops/quantize.h"
#include "plan/segments.h"

bool clq_plan_quantize_rows(clq_plan *plan, const clq_tensor *x, const clq_row_quantizing *how,
                            const clq_tensor *codes, const clq_tensor *scales) {
    const clq_tensor absent = {0};
    clq_launch launch = {.path = "quantize/rows.cl"};
    clq_define_type(&launch, "REAL", x->dtype);
    clq_define_type(&launch, "CODE", codes->dtype);
    clq_define_word(&launch, "ROUND", "round_", clq_roundings[how->rounding]);
    clq_define(&launch, "BY_RECIPROCAL", how->by_reciprocal);
    clq_define(&launch, "SMOOTHS", how->smoothing != NULL);
    clq_pass_tensor(&launch, x);
    clq_pass_tensor(&launch, codes);
    clq_pass_tensor(&launch, scales ? scales : &absent);
    clq_pass_tensor(&launch, how->smoothing ? how->smoothing : &absent);
    clq_pass_parameter(&launch, how->fixed_scale ? how->fixed_scale : &absent, 0);
    clq_pass_long(&launch, clq_shape_size(&x->shape, -1));
    const int64_t length = clq_shape_size(&codes->shape, -1);
    const clq_segments whole_rows = {clq_shape_product(&x->shape, 0, x->shape.ndim - 1), length,
                                     clq_max(length, 1), clq_natural_lanes(plan), 4};
    return clq_plan_segments(plan, &launch, &whole_rows);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *x = &arguments->operands[0];
    const clq_shape rows = clq_shape_without_last(&x->shape, 1);
    results[0] = clq_tensor_of(CLQ_INT8, &x->shape);
    results[1] = clq_tensor_of(CLQ_FLOAT32, &rows);
    return clq_check_axes("x", x, 1, "[..., W]", status);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_row_quantizing how = {.rounding = (int)arguments->options[0].integer};
    return clq_plan_quantize_rows(plan, &arguments->operands[0], &how, &results[0], &results[1]);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_window_widen(window, -1);
    clq_narrow(&arguments->operands[0], 0, window, 0);
}

const clq_operator clq_op_quantize_rows = {
    .name = "quantize_rows",
    .operands = {{"x", CLQ_REALS, CLQ_DENSE}},
    .options = {{.name = "rounding", .kind = CLQ_WORD, .words = clq_roundings}},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
