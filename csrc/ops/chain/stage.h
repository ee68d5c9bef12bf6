/* The host's side of kernels/chain/stage.h: how a layer ends. Each describer fills in its share of
 * the descriptor's stage and of the sources. */
#ifndef CLQ_OPS_CHAIN_STAGE_H
#define CLQ_OPS_CHAIN_STAGE_H

#include "ops/chain/layer.h"
#include "ops/epilogue/epilogue.h"

/* False unless the results are 8-bit codes. It sets `other` to the residual as it is given, and
 * keeps the first CLQ_TABLE_BYTES of the constants. */
bool clq_describe_stage(const clq_tensor *stage_operands, const clq_option *stage_options,
                        const clq_post_ops *post, clq_layer *layer);

/* The options are nn_binary's, for codes of this type. */
void clq_describe_rule(const clq_option *options, clq_dtype dtype, clq_layer *layer);

void clq_describe_table(const clq_tensor *table, clq_layer *layer);

#endif
