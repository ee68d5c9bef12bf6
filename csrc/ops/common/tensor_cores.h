/* The schedules of NVIDIA's tensor core kernels, which choose their own tiles. */
#ifndef CLQ_OPS_COMMON_TENSOR_CORES_H
#define CLQ_OPS_COMMON_TENSOR_CORES_H

#include "ops/common/schedules.h"

/* For codes. Both take kernels/matmul/nvidia/few_rows.cl where that suits. */
clq_schedule clq_ampere_codes;
clq_schedule clq_hopper_codes;

/* For floats. It never uses split-K, so the sums have one order. */
clq_schedule clq_hopper_halves;

/* Whether the plan's last kernel writes only a and its scales, and lets the next one start only
 * once all earlier ones have ended. A product then need not wait to make its maps, or to load b. */
bool clq_follows_maker_of_a(const clq_plan *plan);

#endif
