/* The instruction sets that a chain's kernel is built for. They have the product's names. */
#ifndef CLQ_OPS_CHAIN_VARIANTS_H
#define CLQ_OPS_CHAIN_VARIANTS_H

#include "plan/operator.h"

extern const clq_variant_table clq_chain_variants;

/* The one that does the work of an operator's variant, or the best if that is NULL or leaves the
 * choice open. NULL if there is none, as on a GPU. */
const clq_variant *clq_chain_variant(clq_context *context, const clq_variant *asked,
                                     clq_status *status);

/* The best, should it pass its check. */
const clq_variant *clq_likely_chain_variant(const clq_context *context);

/* For an operator's `plan`: describes its call as a layer, and gives the variant with which
 * clq_plan_layer runs that. NULL if the operator must run the call in its own way. */
const clq_variant *clq_call_as_layer(clq_plan *plan, clq_layer_describer *describe,
                                     const clq_arguments *arguments, const clq_tensor *result,
                                     clq_layer *layer);

#endif
