/* A rough guess at the least time that a call takes, by which a wait is known to be long. */
#ifndef CLQ_PLAN_DURATION_H
#define CLQ_PLAN_DURATION_H

#include "plan/operator.h"

/* In nanoseconds, for a finished plan. A slow device or variant may take a hundred times that. */
int64_t clq_least_duration(const clq_plan *plan, const clq_operator *op,
                           const clq_arguments *arguments, const clq_tensor *result);

#endif
