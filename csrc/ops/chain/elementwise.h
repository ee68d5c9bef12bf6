/* What the layers share that take an image as one run of elements. */
#ifndef CLQ_OPS_CHAIN_ELEMENTWISE_H
#define CLQ_OPS_CHAIN_ELEMENTWISE_H

#include "ops/chain/layer.h"

/* Makes each of x's images one run of elements, whose rows are pieces of that many. False unless x
 * has an axis of images and another, and some elements. */
bool clq_describe_pieces(const clq_tensor *x, int64_t piece, clq_layer *layer);

/* For float32 that becomes 8-bit codes. The zero point and the limits are codes. */
bool clq_describe_quantizing(const clq_tensor *x, clq_quantizing how, const clq_code_stage *codes,
                             clq_layer *layer);

#endif
