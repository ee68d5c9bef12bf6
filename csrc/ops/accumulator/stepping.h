/* Products and convolutions for accumulators whose result depends on the order of the sum. */
#ifndef CLQ_OPS_ACCUMULATOR_STEPPING_H
#define CLQ_OPS_ACCUMULATOR_STEPPING_H

#include "ops/accumulator/accumulator.h"
#include "ops/conv/convolution.h"
#include "ops/matmul/product.h"

/* From the codes to the output's stage, on whichever kernels the accumulator needs. */
bool clq_plan_accumulated_product(clq_plan *plan, const clq_accumulator *accumulator,
                                  clq_product product);

/* The zero points are placed parameters. The output comes from clq_begin_accumulation. */
bool clq_plan_stepped_convolution(clq_plan *plan, const clq_accumulator *accumulator,
                                  const clq_convolution *convolution,
                                  const clq_tensor *x_zero_point, const clq_tensor *w_zero_point,
                                  const clq_output *output);

#endif
