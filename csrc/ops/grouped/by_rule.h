/* Linear on gemm's scaled product, which takes both sides' codes: for sums that follow a rule, and
 * for FP8 where the device has an instruction for it. */
#ifndef CLQ_OPS_GROUPED_BY_RULE_H
#define CLQ_OPS_GROUPED_BY_RULE_H

#include "ops/grouped/grouped.h"

/* The arguments are grouped_linear's. */
bool clq_sums_by_rule(const clq_plan *plan, const clq_arguments *arguments);

/* x is a smoothed and permuted matrix by now, and the weights are packed. */
bool clq_plan_by_rule(clq_plan *plan, clq_arguments *arguments, const clq_output *output);

#endif
