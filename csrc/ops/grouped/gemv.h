/* A whole linear layer for a few rows in one launch, on NVIDIA's tensor cores. Both operators under
 * Linear use it. kernels/grouped/nvidia_gemv.h is the kernel. */
#ifndef CLQ_OPS_GROUPED_GEMV_H
#define CLQ_OPS_GROUPED_GEMV_H

#include "ops/epilogue/epilogue.h"
#include "ops/grouped/product.h"

/* Groups must be multiples of this. */
enum { CLQ_GEMV_SPAN = 128 };

typedef struct {
    clq_grouped_case job;
    clq_grouped_weights weights;                   /* packed by columns */
    const clq_tensor *x, *input_scale, *smoothing; /* the layer's own; the last two may be absent */
    const clq_output *output;
    bool signed_fields; /* the weights are packed as matmul's */
} clq_gemv;

/* The rows and columns that a work-group takes. Its rows are 0 if the plan's variant has no such
 * kernel, if that cannot run the layer, or if it would be slower than the others. */
clq_choice clq_choose_gemv(const clq_plan *plan, const clq_gemv *gemv);

bool clq_plan_gemv(clq_plan *plan, const clq_gemv *gemv, clq_choice choice);

#endif
