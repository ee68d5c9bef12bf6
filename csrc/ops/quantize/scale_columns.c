/* Smoothing, where no quantizing kernel does it: of a layer's weight, and of float inputs. */
#include "ops/common/checks.h"
#include "ops/quantize/quantize.h"
#include "plan/segments.h"

enum { X, FACTORS };

bool clq_plan_scale_columns(clq_plan *plan, const clq_tensor *x, const clq_tensor *factors,
                            bool divides, const clq_tensor *result) {
    clq_launch launch = {.path = "quantize/scale_columns.cl"};
    clq_define_type(&launch, "FLOAT", x->dtype);
    clq_define_type(&launch, "RESULT", result->dtype);
    clq_pass_tensor(&launch, x);
    clq_pass_tensor(&launch, result);
    clq_pass_tensor(&launch, factors);
    clq_pass_long(&launch, divides);
    clq_pass_long(&launch, clq_shape_size(&x->shape, -1));
    return clq_plan_vectors(plan, &launch, clq_shape_product(&x->shape, 0, x->shape.ndim - 1),
                            clq_shape_size(&result->shape, -1));
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *x = &arguments->operands[X];
    results[0] = clq_tensor_of(CLQ_FLOAT32, &x->shape);
    return clq_check_axes("x", x, 1, "[..., W]", status) &&
           clq_check_per_column("factors", &arguments->operands[FACTORS],
                                clq_shape_size(&x->shape, -1), status);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    return clq_plan_scale_columns(plan, &arguments->operands[X], &arguments->operands[FACTORS],
                                  arguments->options[0].integer != 0, &results[0]);
}

const clq_operator clq_op_scale_columns = {
    .name = "scale_columns",
    .operands = {{"x", CLQ_ANY_FLOAT, CLQ_DENSE}, {"factors", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE}},
    .options = {CLQ_INTEGER_OPTION("divides")},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
};
