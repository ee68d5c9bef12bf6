/* A call as a layer of a chain, which is one kernel that runs many layers on a CPU. */
#ifndef CLQ_OPS_CHAIN_LAYER_H
#define CLQ_OPS_CHAIN_LAYER_H

#include "../kernels/chain/descriptor.h"
#include "plan/operator.h"

/* In the order of `sources` in kernels/chain/layer.h. */
enum {
    CLQ_SOURCE_WEIGHTS, /* viewed as [filters, height, width, channels] */
    CLQ_SOURCE_WEIGHT_ZERO_POINT,
    CLQ_SOURCE_BIAS,
    CLQ_SOURCE_SCALE,
    CLQ_SOURCE_MULTIPLIER,
    CLQ_SOURCE_SHIFT,
    CLQ_SOURCE_TABLE,
    CLQ_SOURCE_COUNT,
};

typedef struct {
    clq_descriptor descriptor;
    int64_t images;
    /* Views of the operands that vary, whose first axis runs through the images. They may have any
     * strides, since the chain copies them into its workspace. `other` may be absent. */
    clq_tensor x, other;
    clq_tensor sources[CLQ_SOURCE_COUNT];
    int64_t constant_bytes;
    int constant_parts; /* which cores prepare side by side; 0 if there are no constants */
    int64_t cycles;     /* about what one image takes one core */
} clq_layer;

/* Pure. Fills a zeroed layer from a checked call, or gives false if no kind of layer computes it.
 * `variant` is one of the chain's. */
typedef bool clq_layer_describer(const clq_variant *variant, const clq_arguments *arguments,
                                 const clq_tensor *result, clq_layer *layer);

/* What a code of this type gains in the workspace. */
static inline int clq_sign_bit(clq_dtype dtype) { return dtype == CLQ_INT8 ? 128 : 0; }

#endif
