/* The ring round the valid region of each matrix. */
#ifndef CLQ_OPS_COMMON_BORDER_H
#define CLQ_OPS_COMMON_BORDER_H

#include "plan/plan.h"

typedef struct {
    int64_t top, right, bottom, left;
} clq_border;

/* The matrices have any strides. */
bool clq_plan_zero_border(clq_plan *plan, const clq_tensor *matrices, const clq_border *border);

#endif
