/* The schedules of NVIDIA's tensor core kernels, which choose their own tiles. */
#ifndef CLQ_OPS_TENSOR_CORES_H
#define CLQ_OPS_TENSOR_CORES_H

#include "ops/schedules.h"

/* For codes. Both take kernels/nvidia/few_rows.cl where that suits. */
clq_schedule clq_ampere_codes;
clq_schedule clq_hopper_codes;

/* For a convolution, whose launch has its image and padding already. */
clq_schedule clq_hopper_patches;

/* For float16. It never splits K, so the sums have one order. */
clq_schedule clq_hopper_halves;

#endif
