#include "ops/gemm/gemm.h"

#include "ops/common/border.h"
#include "ops/common/skinny.h"
#include "ops/common/tensor_cores.h"
#include "ops/epilogue/float_epilogue.h"
#include "ops/gemm/blocks.h"
#include "plan/copy.h"

/* The tiled kernels count a line's bytes in 32 bits. */
enum { ALIGNMENT = 16, LONGEST_LINE = 1 << 28 };

bool clq_plan_aligned_lines(clq_plan *plan, clq_tensor *lines, int64_t *pitch) {
    if (*pitch % ALIGNMENT == 0 && clq_is_dense(lines) && clq_is_aligned(lines, ALIGNMENT))
        return true;
    *pitch = clq_round_up(*pitch, ALIGNMENT);
    const int64_t length = clq_shape_size(&lines->shape, -1);
    clq_shape shape = lines->shape;
    shape.size[shape.ndim - 1] = *pitch / clq_item_size(lines);
    clq_tensor padded = clq_tensor_of(lines->dtype, &shape);
    if (!clq_plan_allocate_derived(plan, &padded)) return false;
    const clq_tensor source = *lines;
    *lines = padded;
    clq_cut(lines, -1, 0, length);
    const clq_border padding = {.right = clq_shape_size(&shape, -1) - length};
    return clq_plan_copy(plan, &source, lines) && clq_plan_zero_border(plan, &padded, &padding);
}

/* Gives the bytes from one line to the next. */
static bool plan_lines(clq_plan *plan, const clq_gemm_kernel *kernel, clq_tensor *lines,
                       int64_t *pitch) {
    *pitch = clq_shape_size(&lines->shape, -1) * clq_item_size(lines);
    return kernel->aligned ? clq_plan_aligned_lines(plan, lines, pitch)
                           : clq_plan_dense(plan, lines, lines->dtype);
}

static bool plan_kernel(clq_plan *plan, const clq_gemm_kernel *kernel, const clq_matrices *matrices,
                        const clq_float_output *output) {
    const bool by_rows = !kernel->needs_b_columns && clq_is_dense(&matrices->b);
    clq_tensor a = matrices->a;
    clq_tensor b = by_rows ? matrices->b : clq_transposed(&matrices->b);
    clq_stored_matrices stored = {.a = &a, .b = &b};
    if (!plan_lines(plan, kernel, &a, &stored.a_pitch) ||
        !plan_lines(plan, kernel, &b, &stored.b_pitch)) {
        return false;
    }
    stored.b_matrix_size = stored.b_pitch * clq_shape_size(&b.shape, -2);
    clq_product_size size = clq_product_size_of(matrices, true, &output->result);
    size.b_by_rows = by_rows;
    clq_launch launch = {.path = kernel->path};
    clq_define(&launch, "B_BY_ROWS", by_rows);
    if (kernel->schedule == clq_hopper_halves) clq_define_float_steps(&launch, output);
    return clq_pass_product(plan, &launch, matrices, &size, &stored) &&
           clq_plan_float_epilogue(plan, &launch, output) &&
           kernel->schedule(plan, &launch, &kernel->tile, &size);
}

static bool plan_in_blocks(clq_plan *plan, const clq_matrices *matrices,
                           const clq_float_output *output) {
    const clq_tensor columns = clq_transposed(&matrices->b);
    const clq_tensor result = clq_reshaped(
        &output->result, &(clq_shape){3,
                                      {clq_shape_count(&matrices->batches),
                                       clq_shape_size(&matrices->rows, -1), matrices->columns}});
    clq_block_product product = {.rows = 4, .columns = 8, .depth = 2, .matrices = *matrices};
    product.a = clq_plain_operand(&matrices->a, false, product.rows, product.depth);
    product.b = clq_plain_operand(&columns, false, product.columns, product.depth);
    product.result = clq_plain_operand(&result, false, product.rows, 1);
    clq_launch launch = {.path = "gemm/blocks/portable.cl"};
    return clq_begin_blocks(plan, &launch, &product) &&
           clq_plan_float_epilogue(plan, &launch, output) &&
           clq_plan_blocks(plan, &launch, &product);
}

static bool plan_skinny(clq_plan *plan, const clq_gemm_kernel *kernel, const clq_matrices *matrices,
                        const clq_float_output *output) {
    const clq_product_size size = clq_product_size_of(matrices, true, &output->result);
    clq_tensor b = matrices->b;
    clq_launch launch = {.path = "gemm/skinny.cl"};
    clq_stored_matrices stored;
    if (!clq_begin_skinny(plan, &launch, &size, &matrices->a, &b, false, &stored) ||
        !clq_pass_product(plan, &launch, matrices, &size, &stored) ||
        !clq_plan_float_epilogue(plan, &launch, output)) {
        return false;
    }
    clq_pass_long(&launch, kernel->slice);
    return clq_plan_skinny(plan, &launch, &size);
}

bool clq_plan_gemm(clq_plan *plan, const clq_variant *variant, const clq_matrices *matrices,
                   const clq_float_output *output) {
    const clq_gemm_kernel *kernels = variant->details;
    const clq_gemm_kernel *kernel = &kernels[matrices->a.dtype != CLQ_FLOAT32];
    const int64_t depth = clq_shape_size(&matrices->a.shape, -1);
    const bool suits = depth > 0 && clq_max(depth, matrices->columns) <= LONGEST_LINE;
    if (!kernel->path || !suits) return plan_in_blocks(plan, matrices, output);
    const clq_product_size size = clq_product_size_of(matrices, true, &output->result);
    return kernel->slice && clq_are_skinny_floats(plan, &size)
               ? plan_skinny(plan, kernel, matrices, output)
               : plan_kernel(plan, kernel, matrices, output);
}
