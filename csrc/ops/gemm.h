/* The variants of the float product. */
#ifndef CLQ_OPS_GEMM_H
#define CLQ_OPS_GEMM_H

#include "ops/schedules.h"

typedef enum {
    CLQ_B_EITHER_WAY, /* the kernel is told which, by B_BY_ROWS */
    CLQ_B_BY_ROWS,    /* each k is contiguous */
    CLQ_B_BY_COLUMNS,
} clq_b_order;

/* A variant's `details` are two of these: for float32, and for float16. */
typedef struct {
    const char *path; /* NULL for the kernel of ops/blocks.h */
    clq_tiling tile;
    clq_schedule *schedule;
    clq_b_order b_order;
    bool aligned; /* lines start on multiples of 16 bytes, and are padded with zeros up to them */
} clq_gemm_kernel;

extern const clq_variant_table clq_gemm_variants;

#endif
