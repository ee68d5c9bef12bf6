/* The float product under gemm and the convolution, and the table of its variants. */
#ifndef CLQ_OPS_GEMM_GEMM_H
#define CLQ_OPS_GEMM_GEMM_H

#include "ops/common/schedules.h"
#include "ops/epilogue/float_epilogue.h"

/* Uses the plan's variant. a is dense, and b is CLQ_MATRICES. */
bool clq_plan_gemm(clq_plan *plan, const clq_matrices *matrices, const clq_float_output *output);

/* Puts lines of `pitch` bytes on multiples of 16, with zeros between them. Their shape stays. */
bool clq_plan_aligned_lines(clq_plan *plan, clq_tensor *lines, int64_t *pitch);

/* A variant's `details` are two of these: for float32, and for float16. */
typedef struct {
    const char *path; /* NULL for the kernel of ops/gemm/blocks.h */
    clq_tiling tile;
    clq_schedule *schedule;
    bool needs_b_columns; /* to be contiguous; any other kernel is told which way, by B_BY_ROWS */
    bool aligned; /* lines start on multiples of 16 bytes, and are padded with zeros up to them */
    /* It sums this many products in order before it adds them to the rest. 0 for tensor cores,
     * whose order no other kernel can follow. */
    int slice;
} clq_gemm_kernel;

extern const clq_variant_table clq_gemm_variants;

#endif
