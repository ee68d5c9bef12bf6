/* The host's side of kernels/nn/cpu_join.h, which joins two images. */
#ifndef CLQ_OPS_CHAIN_JOIN_H
#define CLQ_OPS_CHAIN_JOIN_H

#include "ops/chain/layer.h"

/* For two or more parts. The descriptor joins the first two, and the rest are `further`. */
bool clq_describe_join(const clq_tensor *parts, int count, int axis, const clq_tensor *result,
                       clq_layer *layer);

/* The layer that joins one more part to a join's result. */
clq_layer clq_join_further(const clq_descriptor *join, const clq_tensor *part);

#endif
