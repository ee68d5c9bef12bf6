/* A chain is a table of layers that one kernel walks, so that a CPU runs them all in one launch.
 *
 * Begin one, add its layers in order, deliver its results, and plan it. An image is known by the
 * number of the layer that writes it, and lies in the chain's workspace unless it is delivered. */
#ifndef CLQ_OPS_CHAIN_CHAIN_H
#define CLQ_OPS_CHAIN_CHAIN_H

#include "ops/chain/layer.h"

enum { CLQ_NO_IMAGE = -1 };

/* Where a layer finds its operands: in images, or on the device where that is CLQ_NO_IMAGE. A view
 * of an image has an offset from its start, and reaches no further than its end. */
typedef struct {
    int x, other;
} clq_layer_inputs;

typedef struct {
    clq_layer layer;
    clq_layer_inputs inputs;
    clq_dtype result_type;
    int last_reader; /* of its image; itself if there is none */
} clq_chain_link;

typedef struct {
    clq_plan *plan;
    const clq_variant *variant;
    int64_t batch;
    clq_chain_link *links;
    int link_count;
    clq_tensor memories[CLQ_CHAIN_MEMORIES]; /* the operands and results */
    int memory_count;
    bool failed; /* for want of memory, which planning then reports */
} clq_chain;

static inline int64_t clq_image_size(clq_image image) {
    return (int64_t)image.height * image.width * image.channels;
}

/* For the batch that the first layer has. */
clq_chain clq_chain_begin(clq_plan *plan, const clq_variant *variant, const clq_layer *first);
void clq_chain_release(clq_chain *chain);

/* Whether a chain can bring the layer its operands. Its batch is then x's first size. */
bool clq_chain_takes(const clq_layer *layer);

/* Gives the result's image. Each operand on the device takes one of the chain's memories. */
int clq_chain_add(clq_chain *chain, const clq_layer *layer, clq_layer_inputs inputs,
                  clq_dtype result_type);

/* After the last layer. The result is dense and on the device, and takes one of the memories. */
void clq_chain_deliver(clq_chain *chain, int image, const clq_tensor *result);

#endif
