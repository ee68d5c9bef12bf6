/* Skinny products: those with so few rows, columns or values of k that a variant's tiles and its
 * packed copy of b would be mostly padding. Vectors and batches of tiny matrices are such.
 *
 * Whatever the variant, they go to a plain kernel that reads b unpacked and gives the same bits. A
 * small call stays on its variant, since it would not repay the building of another program. */
#ifndef CLQ_OPS_COMMON_SKINNY_H
#define CLQ_OPS_COMMON_SKINNY_H

#include "ops/common/schedules.h"

/* The multiples that packing rounds N and K up to. */
typedef struct {
    int columns, depth;
} clq_padding;

bool clq_are_skinny_codes(const clq_plan *plan, const clq_product_size *size, clq_padding padding);
bool clq_are_skinny_floats(const clq_plan *plan, const clq_product_size *size);

/* Readies a dense a and a strided b for a kernel on kernels/matmul/unpacked.h. If `by_columns`,
 * b's columns are contiguous, and the kernel wants them so. */
bool clq_begin_skinny(clq_plan *plan, clq_launch *launch, const clq_product_size *size,
                      const clq_tensor *a, clq_tensor *b, bool by_columns,
                      clq_stored_matrices *stored);

/* Adds the launch, with an item to each tile. */
bool clq_plan_skinny(clq_plan *plan, clq_launch *launch, const clq_product_size *size);

#endif
