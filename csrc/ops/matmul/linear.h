/* What the two operators under Linear share: `linear`, and `grouped_linear`. */
#ifndef CLQ_OPS_MATMUL_LINEAR_H
#define CLQ_OPS_MATMUL_LINEAR_H

#include "ops/matmul/linear_arguments.h"

bool clq_check_linear(const clq_tensor *operands, const clq_option *stage_options,
                      clq_tensor *result, clq_status *status);

/* With x's leading axes as one. */
clq_output clq_linear_output(clq_tensor *operands, const clq_option *stage_options,
                             const clq_tensor *result);

/* Smooths and quantizes x, and sets the stage's row scale. `codes` are a matrix, in any form that
 * clq_plan_quantize_rows writes. */
bool clq_plan_linear_codes(clq_plan *plan, clq_tensor *operands, bool as_tflite,
                           const clq_tensor *codes);

#endif
