/* The schedules of kernels/grouped/nvidia_ring.h, which choose their own tiles. */
#ifndef CLQ_OPS_GROUPED_RING_H
#define CLQ_OPS_GROUPED_RING_H

#include "ops/grouped/product.h"

bool clq_plan_ampere_ring(clq_plan *plan, clq_launch *launch, const clq_grouped_case *job);
bool clq_plan_hopper_ring(clq_plan *plan, clq_launch *launch, const clq_grouped_case *job);

#endif
