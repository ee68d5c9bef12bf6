#include "ops/epilogue/post_ops.h"

#include <assert.h>

#include "ops/nn/nn.h"
#include "plan/copy.h"
#include "plan/streams.h"

const char *const clq_binary_methods[] = {
    "sum",       "difference",        "product",          "shifted_sum",       "float_product",
    "fused_sum", "swapped_fused_sum", "float_difference", "product_of_floats", "preshifted_sum",
    NULL};

static void swap_options(clq_option *options, int a, int b) {
    const clq_option held = options[a];
    options[a] = options[b];
    options[b] = held;
}

bool clq_swap_binary_operands(clq_option *rule) {
    int64_t *method = &rule[CLQ_BINARY_METHOD].integer;
    if (*method == CLQ_DIFFERENCE || *method == CLQ_FLOAT_DIFFERENCE) return false;
    if (*method == CLQ_FUSED_SUM || *method == CLQ_SWAPPED_FUSED_SUM)
        *method = CLQ_FUSED_SUM + CLQ_SWAPPED_FUSED_SUM - *method;
    swap_options(rule, CLQ_BINARY_A_MULTIPLIER, CLQ_BINARY_B_MULTIPLIER);
    swap_options(rule, CLQ_BINARY_A_SHIFT, CLQ_BINARY_B_SHIFT);
    swap_options(rule, CLQ_BINARY_A_ZERO_POINT, CLQ_BINARY_B_ZERO_POINT);
    return true;
}

void clq_pass_binary_rule(clq_launch *launch, const clq_option *options) {
    const float scale = (float)options[CLQ_BINARY_SCALE].floating;
    for (int i = 0; i < CLQ_BINARY_SCALE; i += 4) clq_pass_int4(launch, &options[i]);
    clq_pass(launch, &scale, sizeof scale);
}

bool clq_check_post_ops(const clq_tensor *operands, clq_dtype codes, clq_tensor *result,
                        clq_status *status) {
    const clq_tensor *residual = &operands[CLQ_POST_RESIDUAL], *table = &operands[CLQ_POST_TABLE];
    if (codes == CLQ_INT16 && (clq_is_given(residual) || clq_is_given(table)))
        return clq_fail(status, CLQ_TYPE_ERROR, "a product of int16 codes takes no post-ops");
    if (clq_is_given(residual) && residual->dtype != result->dtype) {
        return clq_fail(status, CLQ_TYPE_ERROR, "residual must have the stage's type, %s, not %s",
                        clq_dtypes[result->dtype].name, clq_dtypes[residual->dtype].name);
    }
    if (clq_is_given(residual) && !clq_shape_equal(&residual->shape, &result->shape)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "residual must have the result's shape, %s, not %s",
                        clq_shape_text(&result->shape).text, clq_shape_text(&residual->shape).text);
    }
    if (!clq_is_given(table)) return true;
    if (!(CLQ_BYTES & CLQ_ONLY(result->dtype))) {
        return clq_fail(status, CLQ_TYPE_ERROR, "table needs a stage of int8 or uint8, not %s",
                        clq_dtypes[result->dtype].name);
    }
    result->dtype = table->dtype;
    return clq_check_table(table, CLQ_UINT8, status);
}

bool clq_plan_residual(clq_plan *plan, clq_tensor *residual) {
    return !clq_is_given(residual) || clq_plan_dense(plan, residual, residual->dtype);
}

void clq_pass_post_ops(const clq_plan *plan, clq_launch *launch, const clq_post_ops *post) {
    if (clq_is_given(&post->residual)) {
        assert(clq_is_dense(&post->residual));
        clq_define(launch, "RESIDUAL", 1);
        const clq_option *rule = post->options;
        const int method = (int)rule[CLQ_BINARY_METHOD].integer;
        clq_define_known(plan, launch, "BINARY_METHOD", method);
        if (method == CLQ_FUSED_SUM || method == CLQ_SWAPPED_FUSED_SUM)
            clq_define_known(plan, launch, "RESIDUAL_CLAMPS",
                             rule[CLQ_BINARY_HIGH].integer - rule[CLQ_BINARY_LOW].integer <
                                 UINT8_MAX);
        clq_pass_tensor(launch, &post->residual);
        clq_pass_binary_rule(launch, post->options);
    }
    if (clq_is_given(&post->table)) {
        clq_define(launch, "LOOKUP", 1);
        clq_pass_tensor(launch, &post->table);
    }
}
