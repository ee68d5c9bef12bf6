/* The matrix instructions of the device itself, and the rules that their sums follow. */
#ifndef CLQ_OPS_GEMM_INSTRUCTIONS_H
#define CLQ_OPS_GEMM_INSTRUCTIONS_H

#include "ops/gemm/rule.h"

/* An instruction for one type is a variant, so that it has a verdict of its own. No call can name
 * it, but its known-answer check is a gemm on that variant. `feature` is CLQ_NVIDIA_WGMMA or
 * CLQ_NVIDIA_MMA. NULL if there is none for the type. */
const clq_variant *clq_instruction_for(unsigned feature, clq_dtype dtype);

/* Whether its sums follow the rule on this device. This runs its check if that is due. */
bool clq_instruction_follows(clq_plan *plan, const clq_variant *instruction, const clq_rule *rule);

#endif
