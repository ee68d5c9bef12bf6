/* Depthwise convolution as a layer of a chain. kernels/chain/descriptor.h explains the words. */
#ifndef CLQ_OPS_CONV_DEPTHWISE_CPU_H
#define CLQ_OPS_CONV_DEPTHWISE_CPU_H

#include "ops/chain/layer.h"
#include "ops/conv/convolution.h"
#include "ops/epilogue/epilogue.h"

/* For a convolution whose result is channels last and whose sums may wrap. False unless each
 * filter reads the channel of its own number. */
bool clq_describe_depthwise(const clq_variant *variant, const clq_convolution *convolution,
                            const clq_tensor *x_zero_point, const clq_tensor *w_zero_point,
                            const clq_output *output, clq_layer *layer);

#endif
