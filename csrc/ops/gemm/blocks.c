#include "ops/gemm/blocks.h"

#include <assert.h>

#include "ops/common/schedules.h"
#include "plan/segments.h"

static int64_t step_along(const clq_tensor *tensor, int axis) {
    axis += tensor->shape.ndim;
    assert(axis < CLQ_MAX_DIMS);
    return axis < 0 ? 0 : tensor->stride[axis] / clq_item_size(tensor);
}

/* Axes of size 1 may have any stride. */
static int64_t matrix_step_of(const clq_tensor *tensor, int matrix_axes) {
    int axis = -1 - matrix_axes;
    while (-axis < tensor->shape.ndim && clq_shape_size(&tensor->shape, axis) == 1) axis--;
    return step_along(tensor, axis);
}

clq_block_operand clq_plain_operand(const clq_tensor *lines, bool planes, int block_lines,
                                    int run) {
    return (clq_block_operand){
        .tensor = *lines,
        .panel_lines = clq_shape_size(&lines->shape, -2),
        .panel_step = planes ? step_along(lines, -3) : 0,
        .block_step = block_lines * step_along(lines, -2),
        .line_step = step_along(lines, -2),
        .run_step = run * step_along(lines, -1),
        .depth_step = step_along(lines, -1),
        .matrix_step = matrix_step_of(lines, planes ? 3 : 2),
    };
}

clq_shape clq_reshaped_shape(const clq_reshaping *layout, int64_t lines, int64_t depth) {
    const int64_t panel = layout->lines * layout->group;
    return (clq_shape){
        2, {clq_divide_up(lines, panel), clq_times(clq_round_up(depth, layout->run), panel)}};
}

clq_block_operand clq_reshaped_operand(const clq_tensor *dense, const clq_reshaping *layout) {
    const int64_t contiguous = layout->runs_are_contiguous ? layout->run : layout->lines;
    const int64_t across = layout->interleaved ? contiguous * layout->group : contiguous;
    const int64_t width = clq_shape_size(&dense->shape, -1);
    return (clq_block_operand){
        .tensor = *dense,
        .panel_lines = layout->lines * layout->group,
        .panel_step = width,
        .block_step = layout->interleaved ? contiguous : layout->lines * layout->run,
        .line_step = layout->runs_are_contiguous ? across : 1,
        .run_step = layout->lines * layout->run * layout->group,
        .depth_step = layout->runs_are_contiguous ? 1 : across,
        .matrix_step = width * clq_shape_size(&dense->shape, -2),
    };
}

bool clq_begin_blocks(clq_plan *plan, clq_launch *launch, const clq_block_product *product) {
    const clq_product_size size =
        clq_product_size_of(&product->matrices, false, &product->result.tensor);
    const clq_stored_matrices stored = {.a = &product->a.tensor, .b = &product->b.tensor};
    return clq_pass_product(plan, launch, &product->matrices, &size, &stored);
}

void clq_pass_layout(clq_launch *launch, const clq_block_operand *operand) {
    const int64_t pairs[][2] = {{operand->panel_lines, operand->panel_step},
                                {operand->block_step, operand->line_step},
                                {operand->run_step, operand->depth_step}};
    for (int i = 0; i < CLQ_COUNT(pairs); i++) clq_pass(launch, pairs[i], sizeof pairs[i]);
    clq_pass_long(launch, operand->matrix_step);
}

bool clq_plan_blocks(clq_plan *plan, clq_launch *launch, const clq_block_product *product) {
    const clq_product_size size =
        clq_product_size_of(&product->matrices, false, &product->result.tensor);
    const clq_tiling block = {product->rows, product->columns, 0};
    clq_define(launch, "RUN", product->depth);
    clq_pass_layout(launch, &product->a);
    clq_pass_layout(launch, &product->b);
    clq_pass_layout(launch, &product->result);
    clq_pass(launch, product->offsets, sizeof product->offsets);
    if (!product->cooperative) return clq_item_per_tile(plan, launch, &block, &size);
    clq_define(launch, "TILE_ROWS", block.rows);
    clq_define(launch, "TILE_COLUMNS", block.columns);
    clq_define_lanes(plan, launch, clq_lanes_for(block.columns));
    return clq_plan_launch(
        plan, launch, clq_tile_count(&size, 4 * (int64_t)block.rows, 4 * (int64_t)block.columns),
        16);
}
