/* The layouts of packed weights. A chip's variants share one, so one copy serves every M.
 *
 * A [K, N] matrix is cut into panels of `columns` columns. Within a panel come `run` consecutive
 * values of k for the first column, then for the second, and so on; then the next `run` values.
 * K and N are padded with zero bytes. The int32 column sums follow the last matrix. */
#ifndef CLQ_OPS_MATMUL_WEIGHTS_H
#define CLQ_OPS_MATMUL_WEIGHTS_H

#include "ops/common/skinny.h"

typedef enum {
    CLQ_UNPACKED,
    CLQ_COLUMNS,   /* each column is contiguous, as GPUs want */
    CLQ_PANELS_16, /* 16 columns at each k */
    CLQ_QUADS_64,  /* 64 columns of 4 values, as CPUs' dot products want */
    CLQ_UNPADDED,  /* plain rows and no sums, for weights that would be mostly padding */
    CLQ_LAYOUT_END,
} clq_layout;

clq_padding clq_padding_of(int layout);
int clq_run_of(int layout);

/* Of a packed tensor, whose shape is the logical [..., K, N]. */
int64_t clq_packed_depth(const clq_tensor *packed);
int64_t clq_packed_matrix_size(const clq_tensor *packed);
int64_t clq_packed_size(const clq_tensor *packed);
clq_tensor clq_packed_column_sums(const clq_tensor *packed);

/* Packs CLQ_MATRICES into `memory`, or into new memory if that is NULL. */
bool clq_plan_pack(clq_plan *plan, const clq_tensor *b, int layout, bool with_sums,
                   const clq_tensor *memory, clq_tensor *packed);

/* Writes the transposed matrices, [..., N, K]. */
bool clq_plan_unpack(clq_plan *plan, const clq_tensor *packed, const clq_tensor *transposed);

/* Makes weights that are CLQ_UNPADDED the dense tensor that they are. */
void clq_see_through_unpadded(clq_tensor *b);

/* Replaces packed weights by CLQ_MATRICES. Leaves others as they are. */
bool clq_plan_unpacked(clq_plan *plan, clq_tensor *b);

#endif
