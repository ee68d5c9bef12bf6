/* Products and convolutions for accumulators whose result depends on the order of the sum. Their
 * outputs come from clq_begin_accumulation, so they have no stage. */
#ifndef CLQ_OPS_ACCUMULATOR_STEPPING_H
#define CLQ_OPS_ACCUMULATOR_STEPPING_H

#include "ops/accumulator/accumulator.h"
#include "ops/conv/convolution.h"
#include "ops/matmul/product.h"

bool clq_plan_stepped_product(clq_plan *plan, const clq_accumulator *accumulator,
                              const clq_product *product);

/* The zero points are placed parameters. */
bool clq_plan_stepped_convolution(clq_plan *plan, const clq_accumulator *accumulator,
                                  const clq_convolution *convolution,
                                  const clq_tensor *x_zero_point, const clq_tensor *w_zero_point,
                                  const clq_output *output);

#endif
