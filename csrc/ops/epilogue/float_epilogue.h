/* The host's side of kernels/epilogue/float_epilogue.h: activation(alpha * sums + beta * addend).
 */
#ifndef CLQ_OPS_EPILOGUE_FLOAT_EPILOGUE_H
#define CLQ_OPS_EPILOGUE_FLOAT_EPILOGUE_H

#include "ops/epilogue/epilogue.h"

#define CLQ_PRODUCT_FLOATS (CLQ_ONLY(CLQ_FLOAT32) | CLQ_ONLY(CLQ_FLOAT16) | CLQ_ONLY(CLQ_FLOAT64))

/* A float product ends its options with these. */
enum { CLQ_FLOAT_OUTPUT_OPTION_COUNT = 5 };
#define CLQ_FLOAT_OUTPUT_OPTIONS \
    {.name = "alpha", .kind = CLQ_FLOATING}, {.name = "beta", .kind = CLQ_FLOATING}, \
        CLQ_ACTIVATION_OPTIONS

/* See kernels/epilogue/scaling.h. Steps count elements, and any tensor may be absent. */
typedef struct {
    clq_tensor scales;
    int64_t line_step, run_step, matrix_step, group_lines;
} clq_run_scales;

typedef struct {
    clq_tensor rows, columns; /* float32 parameters */
    clq_tensor initial;       /* dense float32, in the result's shape */
    bool adds_initial_last;   /* in the epilogue, for kernels that start from zero */
    clq_run_scales a, b;
    int64_t interval;
} clq_scaling;

typedef struct {
    const clq_option *options;
    clq_tensor addend; /* on the device with any strides, or absent; it broadcasts to `shape` */
    clq_shape shape;   /* the result's, with its rows along as many axes as the addend needs */
    int64_t columns;
    clq_tensor result;
    bool half_steps;            /* each step is rounded to float16 */
    const clq_scaling *scaling; /* NULL for none */
} clq_float_output;

/* The operands are of one type, once float64 is rounded, and it is the result's. */
bool clq_check_float_types(const clq_tensor *a, const clq_tensor *b, const char *a_name,
                           const char *b_name, clq_dtype *dtype, clq_status *status);

/* Passes a kernel's EPILOGUE. */
bool clq_plan_float_epilogue(clq_plan *plan, clq_launch *launch, const clq_float_output *output);

/* Builds the kernel for just the steps that this output has. Not with `half_steps`. */
void clq_define_float_steps(clq_launch *launch, const clq_float_output *output);

#endif
