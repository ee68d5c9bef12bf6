/* How kernels/reduce/column_sums.cl shares out a batch of matrices. */
#ifndef CLQ_OPS_REDUCE_COLUMN_TILES_H
#define CLQ_OPS_REDUCE_COLUMN_TILES_H

#include "ops/reduce/reduction.h"

/* As clq_plan_partials, for that kernel. */
bool clq_plan_column_tiles(clq_plan *plan, clq_launch *launch, const clq_reduction *columns,
                           const clq_tensor *result, clq_partials *partials);

#endif
