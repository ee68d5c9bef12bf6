/* A chain's steps: one for each layer's constants, and one that runs all layers. */
#ifndef CLQ_OPS_CHAIN_LAUNCHES_H
#define CLQ_OPS_CHAIN_LAUNCHES_H

#include "ops/chain/chain.h"

/* The layers' sources are placed. */
bool clq_plan_chain(clq_chain *chain);

/* A chain of one layer, whose operands are on the device. */
bool clq_plan_layer(clq_plan *plan, const clq_variant *variant, const clq_layer *layer,
                    const clq_tensor *result);

#endif
