/* The product on a CPU's cores: the sizes of the blocks that kernels/matmul/cpu_blocks.h walks. */
#ifndef CLQ_OPS_MATMUL_CORES_H
#define CLQ_OPS_MATMUL_CORES_H

#include "ops/common/schedules.h"

/* What the schedule must know of a variant. */
typedef struct {
    int micro_rows; /* its MR */
    int deepest;    /* slice */
    int code_bytes; /* of a's rows that a core may keep. It has half as much again for sums */
    int products;   /* in a cycle */
} clq_core_kernel;

/* Blocks are no larger than the tile. Passes the kernel's last arguments, and adds the launch. */
bool clq_blocks_on_cores(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                         const clq_core_kernel *wanted, const clq_product_size *size);

#endif
