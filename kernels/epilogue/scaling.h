/* What a float product takes besides its operands, if it is SCALED.
 *
 * k may be cut into runs of `interval`. Each run's sum then starts at zero, and joins a float32
 * total as fma(sum, a's scale * b's scale, total). The epilogue multiplies the total by the product
 * of its row's and its column's scale. */
#pragma once
#include "common/types.h"

typedef struct {
    __global const float *first; /* null if they are all 1 */
    long line_step, run_step, matrix_step;
    int group_lines;
} run_scales;

typedef struct {
    parameter rows, columns;
    __global const float *initial; /* in the result's shape; null for zeros */
    run_scales a, b;
    int interval; /* 0 if k is not cut */
} scaling;

#define RUN_SCALES(name) INPUT(float, name), long2 name##_steps, long2 name##_groups
#define RUN_SCALES_OF(name) \
    {name##_buffer ? TENSOR(name) : 0, name##_steps.x, name##_steps.y, name##_groups.x, \
     (int)name##_groups.y}

#define SCALING \
    PARAMETER(row_scales), PARAMETER(column_scales), INPUT(float, initial), RUN_SCALES(a_runs), \
        RUN_SCALES(b_runs), long interval
#define THIS_SCALING \
    {PARAMETER_OF(row_scales), PARAMETER_OF(column_scales), initial_buffer ? TENSOR(initial) : 0, \
     RUN_SCALES_OF(a_runs),    RUN_SCALES_OF(b_runs),       (int)interval}
