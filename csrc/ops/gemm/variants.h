/* The variants of the float product. */
#ifndef CLQ_OPS_GEMM_VARIANTS_H
#define CLQ_OPS_GEMM_VARIANTS_H

#include "ops/common/schedules.h"

/* A variant's `details` are two of these: for float32, and for 16-bit floats. */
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
