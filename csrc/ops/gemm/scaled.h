/* Products of operands in any format, with their scales, whose sums follow a rule.
 *
 * There are three ways to run one. NVIDIA's own instructions serve where the rule is the device's,
 * and for the fastest sums of FP8 on Hopper. Any other rule is emulated. For all other fastest sums
 * the operands are decoded, and go to the plain float product. */
#ifndef CLQ_OPS_GEMM_SCALED_H
#define CLQ_OPS_GEMM_SCALED_H

#include "ops/gemm/factor.h"
#include "ops/gemm/gemm.h"
#include "ops/gemm/rule.h"

/* `variant` is one of gemm's, or NULL for the best. `initial` broadcasts to the output's shape, and
 * may be NULL. */
bool clq_plan_scaled_product(clq_plan *plan, const clq_variant *variant, const clq_factor *a,
                             const clq_factor *b, const clq_rule *rule, const clq_tensor *initial,
                             const clq_float_output *output);

#endif
