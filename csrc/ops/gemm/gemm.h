/* The float product under gemm and the convolution. */
#ifndef CLQ_OPS_GEMM_GEMM_H
#define CLQ_OPS_GEMM_GEMM_H

#include "ops/epilogue/float_epilogue.h"
#include "ops/gemm/variants.h"

/* a is dense, b is CLQ_MATRICES, and they have one of CLQ_FLOATS. The result may have another. */
bool clq_plan_gemm(clq_plan *plan, const clq_variant *variant, const clq_matrices *matrices,
                   const clq_float_output *output);

/* Puts lines of `pitch` bytes on multiples of 16, with zeros between them. Their shape stays. */
bool clq_plan_aligned_lines(clq_plan *plan, clq_tensor *lines, int64_t *pitch);

#endif
