/* Bounds a call's workspace. If it would grow past the context's limit, the operator is planned for
 * one band of the result after another, and each band uses the first one's workspace again. */
#ifndef CLQ_PLAN_WORKSPACE_H
#define CLQ_PLAN_WORKSPACE_H

#include "plan/operator.h"

/* Gives the operands, which have arrived on the device, their forms, and adds the operator's steps.
 * `results` are as its `plan` takes them. */
bool clq_plan_in_bands(clq_plan *plan, const clq_operator *op, const clq_arguments *arguments,
                       const clq_tensor *results, int result_count);

#endif
