/* What the two operators under Linear share: `linear`, and `grouped_linear`. */
#ifndef CLQ_OPS_MATMUL_LINEAR_H
#define CLQ_OPS_MATMUL_LINEAR_H

#include "ops/epilogue/epilogue.h"

/* Each lists these operands first. The weights are [in, out]. */
#define CLQ_LINEAR_OPERANDS \
    {"x", CLQ_ANY_FLOAT, CLQ_DENSE}, {"weights", CLQ_ONLY(CLQ_INT8), CLQ_WEIGHTS}, \
        {"input_scale", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_PARAMETER}, \
        {"smoothing", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE}, CLQ_STAGE_OPERANDS

enum {
    CLQ_LINEAR_X,
    CLQ_LINEAR_WEIGHTS,
    CLQ_LINEAR_INPUT_SCALE,
    CLQ_LINEAR_SMOOTHING,
    CLQ_LINEAR_STAGE,
    CLQ_LINEAR_OPERAND_COUNT = CLQ_LINEAR_STAGE + CLQ_STAGE_BIAS + 1,
};

bool clq_check_linear(const clq_tensor *operands, const clq_option *stage_options,
                      clq_tensor *result, clq_status *status);

/* With x's leading axes as one. */
clq_output clq_linear_output(clq_tensor *operands, const clq_option *stage_options,
                             const clq_tensor *result);

/* Smooths and quantizes x, and sets the stage's row scale. `codes` are a matrix, in any form that
 * clq_plan_quantize_rows writes. */
bool clq_plan_linear_codes(clq_plan *plan, clq_tensor *operands, bool as_tflite,
                           const clq_tensor *codes);

/* A known answer for `linear` with few rows, which tensor cores run on grouped/nvidia_gemv.h. */
bool clq_check_known_linear(clq_context *context, const clq_variant *variant, clq_status *status);

#endif
