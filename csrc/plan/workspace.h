/* Bounds a call's workspace. If it would grow past the context's limit, or the device has no room
 * for it, the operator is planned for one part of the result after another. */
#ifndef CLQ_PLAN_WORKSPACE_H
#define CLQ_PLAN_WORKSPACE_H

#include "plan/operator.h"

/* Gives the operands, which have arrived on the device, their forms, and adds the operator's steps.
 * `results` are as its `plan` takes them. */
bool clq_plan_within_limit(clq_plan *plan, const clq_operator *op, const clq_arguments *arguments,
                           const clq_tensor *results, int result_count);

#endif
