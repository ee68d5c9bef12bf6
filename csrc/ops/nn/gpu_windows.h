/* The host's side of kernels/nn/gpu_windows.cl: a pool or a mean in one launch on a GPU. */
#ifndef CLQ_OPS_NN_GPU_WINDOWS_H
#define CLQ_OPS_NN_GPU_WINDOWS_H

#include "ops/nn/nn.h"

/* Pairs are (vertical, horizontal). */
typedef struct {
    clq_tensor x, result; /* dense, as [N, H, W, C] */
    int64_t size[2], stride[2], before[2];
    clq_pooling pool;
    int32_t low, high;
} clq_windows;

bool clq_suit_gpu_windows(const clq_plan *plan, const clq_windows *windows);
bool clq_plan_gpu_windows(clq_plan *plan, const clq_windows *windows);

#endif
