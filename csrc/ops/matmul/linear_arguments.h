/* The places of the arguments of `linear`, and of the operands that `grouped_linear` has too. */
#ifndef CLQ_OPS_MATMUL_LINEAR_ARGUMENTS_H
#define CLQ_OPS_MATMUL_LINEAR_ARGUMENTS_H

#include "ops/epilogue/epilogue.h"

/* Each lists these operands first. The weights are [in, out]. */
#define CLQ_LINEAR_OPERANDS \
    {"x", CLQ_ANY_FLOAT, CLQ_DENSE}, {"weights", CLQ_ONLY(CLQ_INT8), CLQ_WEIGHTS}, \
        {"input_scale", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_PARAMETER}, \
        {"smoothing", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE}, CLQ_STAGE_OPERANDS

enum {
    CLQ_LINEAR_X,
    CLQ_LINEAR_WEIGHTS,
    CLQ_LINEAR_INPUT_SCALE,
    CLQ_LINEAR_SMOOTHING,
    CLQ_LINEAR_STAGE,
    CLQ_LINEAR_OPERAND_COUNT = CLQ_LINEAR_STAGE + CLQ_STAGE_BIAS + 1,
};

enum { CLQ_LINEAR_MATCH, CLQ_LINEAR_SUMS_FIT, CLQ_LINEAR_STAGE_OPTIONS };

#endif
