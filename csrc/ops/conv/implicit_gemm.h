/* A way to the kernels that gather their own patches, for images that they cannot take as they are.
 */
#ifndef CLQ_OPS_CONV_IMPLICIT_GEMM_H
#define CLQ_OPS_CONV_IMPLICIT_GEMM_H

#include "ops/conv/convolution.h"
#include "ops/matmul/product.h"

/* For an image with too few channels to gather, as a network's first layer has. Each row of taps is
 * unrolled into one wide pixel, a few images at a time, and those are gathered. b is not used. */
bool clq_suits_row_im2col(const clq_plan *plan, const clq_product *product,
                          const clq_convolution *convolution);
bool clq_plan_row_im2col(clq_plan *plan, const clq_product *product,
                         const clq_convolution *convolution);

#endif
