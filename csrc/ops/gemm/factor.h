/* An operand of a scaled product, and the host's side of kernels/gemm/factor.h. */
#ifndef CLQ_OPS_GEMM_FACTOR_H
#define CLQ_OPS_GEMM_FACTOR_H

#include "base/format.h"
#include "ops/epilogue/float_epilogue.h"
#include "plan/plan.h"

/* A line is a row of a or a column of b. Any tensor but the codes may be absent. */
typedef struct {
    clq_tensor codes;           /* [..., lines, K], with any strides: bytes, or wide floats */
    const clq_element *element; /* NULL for wide floats */
    bool
        padded; /* K is contiguous, and zeros fill each line up to a multiple of 16 bytes or more */
    int64_t group_lines, group_size; /* that share a scale; 0 for all of them */
    clq_tensor scales;               /* [..., groups of lines, groups of K], with any strides */
    clq_tensor shifts;               /* alike: zero points, or float32 offsets */
    clq_tensor global_scale;
    bool divides;           /* by the global scale */
    clq_tensor table;       /* float32 values by code */
    clq_tensor permutation; /* where along K each code belongs */
} clq_factor;

/* Whether its scales must be applied along the way, and not to the whole sum. */
bool clq_has_block_scales(const clq_factor *factor);

/* Counted over all its matrices. */
int64_t clq_line_count(const clq_factor *factor);

/* Leaves each tensor with one step from a matrix to the next, as the functions below need. */
bool clq_plan_factor(clq_plan *plan, clq_factor *factor);

/* In bytes. 0 if one matrix serves all. */
int64_t clq_matrix_step(const clq_tensor *stack);

/* Passes a kernel's FACTOR. */
void clq_pass_factor(clq_launch *launch, const clq_factor *factor);

/* Replaces it by one of wide floats, with its block scales applied. */
bool clq_plan_decoded(clq_plan *plan, clq_factor *factor, clq_dtype dtype);

/* The float32 that multiplies each line's sums: a parameter, which is absent if they are all 1. */
bool clq_plan_line_scales(clq_plan *plan, const clq_factor *factor, clq_tensor *scales);

/* They are float32 [runs, lines], and absent without block scales. */
bool clq_plan_run_scales(clq_plan *plan, const clq_factor *factor, int interval,
                         clq_run_scales *runs);

#endif
