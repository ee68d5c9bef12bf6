/* The kernel's side of clq_block_operand in csrc/ops/gemm/blocks.h. */
#pragma once
#include "common/types.h"

typedef struct {
    long strip_lines, strip_step;
    long block_step, line_step;
    long run_step, depth_step;
    long matrix_step;
} layout;

#define LAYOUT(name) long2 name##_strips, long2 name##_lines, long2 name##_depth, long name##_matrix
#define LAYOUT_OF(name) \
    {name##_strips.x, name##_strips.y, name##_lines.x, name##_lines.y, \
     name##_depth.x,  name##_depth.y,  name##_matrix}

INLINE long line_offset(const layout *steps, int matrix, int line, int block_lines) {
    const int strip = line / (int)steps->strip_lines,
              within = line - strip * (int)steps->strip_lines;
    return matrix * steps->matrix_step + strip * steps->strip_step +
           within / block_lines * steps->block_step + within % block_lines * steps->line_step;
}
