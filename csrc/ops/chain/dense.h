/* The host's side of kernels/chain/dense.h, which explains the words. */
#ifndef CLQ_OPS_CHAIN_DENSE_H
#define CLQ_OPS_CHAIN_DENSE_H

#include "ops/chain/layer.h"
#include "ops/conv/convolution.h"
#include "ops/epilogue/epilogue.h"

/* For a convolution of one group, whose result is channels last and whose sums may wrap. */
bool clq_describe_dense(const clq_variant *variant, const clq_convolution *convolution,
                        const clq_tensor *x_zero_point, const clq_tensor *w_zero_point,
                        const clq_output *output, clq_layer *layer);

#endif
