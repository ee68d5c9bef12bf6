/* The kernel's side of clq_block_operand in csrc/ops/gemm/blocks.h. */
#pragma once
#include "common/types.h"

typedef struct {
    long panel_lines, panel_step;
    long block_step, line_step;
    long run_step, depth_step;
    long matrix_step;
} layout;

#define LAYOUT(name) long2 name##_panels, long2 name##_lines, long2 name##_depth, long name##_matrix
#define LAYOUT_OF(name) \
    {name##_panels.x, name##_panels.y, name##_lines.x, name##_lines.y, \
     name##_depth.x,  name##_depth.y,  name##_matrix}

INLINE long line_offset(const layout *steps, int matrix, int line, int block_lines) {
    const int panel = line / (int)steps->panel_lines,
              within = line - panel * (int)steps->panel_lines;
    return matrix * steps->matrix_step + panel * steps->panel_step +
           within / block_lines * steps->block_step + within % block_lines * steps->line_step;
}
