/* A way to the implicit GEMM kernels, for images that they cannot take as they are. */
#ifndef CLQ_OPS_CONV_IMPLICIT_GEMM_H
#define CLQ_OPS_CONV_IMPLICIT_GEMM_H

#include "ops/conv/convolution.h"
#include "ops/matmul/product.h"

/* For an image with too few channels, as a network's first layer has. im2col turns each row of taps
 * into one wide pixel, a few images at a time, and the implicit GEMM reads those. b is not used. */
bool clq_suits_row_im2col(const clq_plan *plan, const clq_product *product,
                          const clq_convolution *convolution);
bool clq_plan_row_im2col(clq_plan *plan, const clq_product *product,
                         const clq_convolution *convolution);

#endif
