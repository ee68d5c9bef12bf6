/* The schedule of kernels/grouped/wgmma/many_rows.cl, which chooses its own tiles. */
#ifndef CLQ_OPS_GROUPED_MANY_ROWS_H
#define CLQ_OPS_GROUPED_MANY_ROWS_H

#include "ops/grouped/grouped.h"

/* Passes the kernel's last arguments, and adds the launch. */
bool clq_plan_many_rows(clq_plan *plan, clq_launch *launch, const clq_grouped_case *job);

#endif
