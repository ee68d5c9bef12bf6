/* The product whose work items each compute one block, from operands in any of Compute Library's
 * layouts. The kernels' side is kernels/gemm/blocks/operands.h. */
#ifndef CLQ_OPS_GEMM_BLOCKS_H
#define CLQ_OPS_GEMM_BLOCKS_H

#include "ops/common/matrices.h"

/* A line is a row of a or of the result, or a column of b. Lines come in blocks and blocks in
 * panels; values of k come in runs. The steps are in elements. */
typedef struct {
    clq_tensor tensor;
    int64_t panel_lines, panel_step;
    int64_t block_step, line_step;
    int64_t run_step, depth_step;
    int64_t matrix_step;
} clq_block_operand;

/* [..., lines, K], or with `planes` [..., D, H, K], with any strides along those last axes. */
clq_block_operand clq_plain_operand(const clq_tensor *lines, bool planes, int block_lines, int run);

/* A reshaped layout: blocks of `lines` by `run`, `group` of them side by side in each row. */
typedef struct {
    int64_t lines, run, group;
    bool runs_are_contiguous, interleaved;
} clq_reshaping;

/* The last two axes of an operand with this many lines, once it is reshaped. */
clq_shape clq_reshaped_shape(const clq_reshaping *layout, int64_t lines, int64_t depth);

clq_block_operand clq_reshaped_operand(const clq_tensor *dense, const clq_reshaping *layout);

/* For a kernel's LAYOUT. */
void clq_pass_layout(clq_launch *launch, const clq_block_operand *operand);

typedef struct {
    int rows, columns, depth; /* of a block */
    bool cooperative;         /* sixteen items share 4 x 4 blocks */
    clq_matrices matrices;    /* as they would be if they were plain; only shapes and types count */
    clq_block_operand a, b, result;
    int32_t offsets[2]; /* added to the codes of a and of b */
} clq_block_product;

/* The caller passes the EPILOGUE between these two. */
bool clq_begin_blocks(clq_plan *plan, clq_launch *launch, const clq_block_product *product);
bool clq_plan_blocks(clq_plan *plan, clq_launch *launch, const clq_block_product *product);

#endif
