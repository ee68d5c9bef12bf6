/* The host's side of kernels/chain/dense.h, which explains the words. */
#ifndef CLQ_OPS_CHAIN_DENSE_H
#define CLQ_OPS_CHAIN_DENSE_H

#include "ops/accumulator/accumulator.h"
#include "ops/chain/layer.h"
#include "ops/conv/convolution.h"
#include "ops/matmul/product.h"

/* For a convolution whose result is channels last. */
bool clq_describe_dense(const clq_variant *variant, const clq_convolution *convolution,
                        clq_summing summing, const clq_tensor *x_zero_point,
                        const clq_tensor *w_zero_point, const clq_output *output, clq_layer *layer);

/* For a product with one matrix of weights. The first axis of a is the batch. */
bool clq_describe_product(const clq_variant *variant, const clq_product *product,
                          clq_summing summing, clq_layer *layer);

/* How much sooner the product's own kernels compute a dense layer, or 0. They pad thin layers, but
 * take packed weights, use AMX, and share the weights among the rows of a batch. */
double clq_cycles_lost(const clq_layer *layer, const clq_variant *variant, const clq_device *device,
                       bool is_in_graph);

#endif
