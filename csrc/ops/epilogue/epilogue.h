/* The host's side of kernels/epilogue/epilogue.h: what happens to integer sums on their way out. */
#ifndef CLQ_OPS_EPILOGUE_EPILOGUE_H
#define CLQ_OPS_EPILOGUE_EPILOGUE_H

#include "ops/epilogue/code_stage.h"
#include "ops/epilogue/post_ops.h"

/* An operator that takes an output stage has these in its lists, in this order. */
#define CLQ_STAGE_OPERANDS \
    {"scale", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32) | CLQ_ONLY(CLQ_FLOAT64), CLQ_PARAMETER}, \
        {"multiplier", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT32), CLQ_PARAMETER}, \
        {"shift", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT32), CLQ_PARAMETER}, \
        {"row_scale", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_PARAMETER}, { \
        "float_bias", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_PARAMETER \
    }

#define CLQ_ACTIVATION_OPTIONS \
    {.name = "activation", .kind = CLQ_WORD, .words = clq_activations}, \
        {.name = "activation_a", .kind = CLQ_FLOATING}, { \
        .name = "activation_b", .kind = CLQ_FLOATING \
    }

#define CLQ_STAGE_OPTIONS \
    {.name = "dtype", \
     .kind = CLQ_DTYPE, \
     .types = CLQ_BYTES | CLQ_ONLY(CLQ_INT16) | CLQ_ANY_FLOAT}, \
        {.name = "rounding", .kind = CLQ_WORD, .words = clq_stage_roundings}, \
        CLQ_INTEGER_OPTION("zero_point"), CLQ_INTEGER_OPTION("low"), CLQ_INTEGER_OPTION("high"), \
        CLQ_ACTIVATION_OPTIONS

enum {
    CLQ_STAGE_SCALE,
    CLQ_STAGE_MULTIPLIER,
    CLQ_STAGE_SHIFT,
    CLQ_STAGE_ROW_SCALE,
    CLQ_STAGE_BIAS,
    CLQ_STAGE_OPERAND_COUNT,
};
enum { CLQ_STAGE_OPTION_COUNT = 8 };

extern const char *const clq_stage_roundings[];
extern const char *const clq_activations[];

/* The stage's part of a call's arguments. Its dtype tells its kind: none, codes or floats. */
typedef struct {
    clq_tensor *operands;
    const clq_option *options;
} clq_stage;

/* False unless the stage makes 8-bit codes, in fixed point or in float32. */
bool clq_code_stage_of(const clq_option *options, clq_code_stage *codes);

/* Whether it does so with a multiplier and a shift. */
bool clq_is_fixed_point(const clq_option *options);

/* Whether it does so in the rounding "half_even". */
bool clq_rounds_floats_to_even(const clq_option *options);

/* `rows` is the shape of the result less its columns. Gives the result's type. */
bool clq_check_stage(const clq_tensor *operands, const clq_option *options, const clq_shape *rows,
                     int64_t columns, clq_dtype *dtype, clq_status *status);

/* The window's last axis is the columns. */
void clq_narrow_stage(clq_tensor *operands, const clq_window *window);

/* The parts that are absent are left out of the arithmetic. */
typedef struct {
    clq_stage stage; /* NULL members for none */
    clq_tensor bias;
    clq_tensor result;
    clq_shape rows;
    int64_t columns;
    clq_post_ops post;
    /* 0 for int32 sums. Otherwise they and the bias are int64, and wrap to this many bits. */
    int wide_bits;
} clq_output;

/* What turns a sum of raw codes into a sum of codes less their zero points. Wide sums take only one
 * zero point, for a. */
typedef struct {
    clq_tensor a_zero_point, b_zero_point; /* ready for clq_pass_parameter */
    clq_tensor row_sums, column_sums;
    int64_t b_zero_point_batch_step;
    int64_t depth;
    int a_shift;  /* what the kernel added to each of a's codes */
    int64_t rows; /* of one matrix of results, if its sums are wide */
} clq_offsets;

/* Readies the stage's parameters by column, in place. clq_plan_epilogue does so too, but work that
 * is cut into parts must do it ahead of them. */
bool clq_plan_stage_columns(clq_plan *plan, const clq_stage *stage, int64_t columns);

/* Of a placed zero point. One that is on the device may be. */
bool clq_is_nonzero(const clq_tensor *zero_point);

/* Passes a kernel's EPILOGUE. `offsets` may be NULL. */
bool clq_plan_epilogue(clq_plan *plan, clq_launch *launch, const clq_output *output,
                       const clq_offsets *offsets);

#endif
