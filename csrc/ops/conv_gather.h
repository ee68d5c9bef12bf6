/* The 8-bit convolution in one kernel that gathers its own patches, where the variant has one. */
#ifndef CLQ_OPS_CONV_GATHER_H
#define CLQ_OPS_CONV_GATHER_H

#include "ops/convolution.h"
#include "ops/product.h"

/* Whether the plan's variant can take this product's a, a dense image, in that way. */
bool clq_can_gather(const clq_plan *plan, const clq_product *product);

/* b is packed, and the sums cannot overflow, or may wrap. */
bool clq_plan_gather(clq_plan *plan, const clq_product *product,
                     const clq_convolution *convolution);

/* For an image with too few channels to gather, as a network's first layer has. Each row of taps is
 * unrolled into one wide pixel, a few images at a time, and those are gathered. b is not used. */
bool clq_can_gather_rows(const clq_plan *plan, const clq_product *product,
                         const clq_convolution *convolution);
bool clq_plan_gather_rows(clq_plan *plan, const clq_product *product,
                          const clq_convolution *convolution);

#endif
