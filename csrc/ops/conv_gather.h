/* The 8-bit convolution in one kernel that gathers its own patches, where the variant has one. */
#ifndef CLQ_OPS_CONV_GATHER_H
#define CLQ_OPS_CONV_GATHER_H

#include "ops/convolution.h"
#include "ops/product.h"

/* Whether the plan's variant can take this product's a, a dense image or matrix, in that way. */
bool clq_can_gather(const clq_plan *plan, const clq_product *product);

/* b is packed, and the sums cannot overflow, or may wrap. `convolution` is NULL if a is a matrix.
 */
bool clq_plan_gather(clq_plan *plan, const clq_product *product,
                     const clq_convolution *convolution);

#endif
