/* A call as a layer of a chain, which is one kernel that runs many layers on a CPU. */
#ifndef CLQ_OPS_CHAIN_LAYER_H
#define CLQ_OPS_CHAIN_LAYER_H

#include "../kernels/chain/descriptor.h"
#include "ops/epilogue/code_stage.h"
#include "plan/operator.h"

/* The `details` of a chain's variant. */
typedef struct {
    int words;               /* int32 lanes in a register */
    int weight_lines;        /* of 64 bytes, for a quad of 16 columns: see kernels/chain/dot.h */
    int dot_shift;           /* what each code counts less there */
    int products;            /* of bytes, that a core makes in a cycle */
    int rival_products;      /* the same in the product's own kernel */
    int saturating_products; /* the same as `products` if pairs saturate; 0 if they cannot */
} clq_chain_machine;

/* In the order of `sources` in kernels/chain/layer.h. */
enum {
    CLQ_SOURCE_WEIGHTS, /* [filters, height, width, channels], or a product's [K, N] */
    CLQ_SOURCE_WEIGHT_ZERO_POINT,
    CLQ_SOURCE_BIAS,
    CLQ_SOURCE_SCALE,
    CLQ_SOURCE_MULTIPLIER,
    CLQ_SOURCE_SHIFT,
    CLQ_SOURCE_TABLE,
    CLQ_SOURCE_COUNT,
};

enum { CLQ_FURTHER_PARTS = 7 };

struct clq_layer {
    clq_descriptor descriptor;
    /* Views of the operands that vary, whose first axis runs through the images. They may have any
     * strides, since the chain copies them into its workspace. `other` may be absent. */
    clq_tensor x, other;
    clq_tensor further[CLQ_FURTHER_PARTS]; /* of the same kind: see ops/chain/join.h */
    /* The layer wants its padding written out. x is then [images, height, width, channels], and
     * lies `taps.before` within the descriptor's. */
    bool is_bordered;
    bool reads_in_place;   /* x is as the layer wants it, and it reads nothing beyond */
    clq_tensor rearranged; /* if given, a view of that image, of which the layer reads a copy */
    clq_tensor sources[CLQ_SOURCE_COUNT];
    int64_t constant_bytes;
    int constant_parts; /* which cores prepare side by side; 0 if there are no constants */
    int64_t cycles;     /* about what one image takes one core */
};

/* What a code of this type gains in the workspace. */
static inline int clq_sign_bit(clq_dtype dtype) { return dtype == CLQ_INT8 ? 128 : 0; }

/* With the rounding, the zero point and the limits alone. */
static inline clq_layer_stage clq_unsigned_stage(const clq_code_stage *codes) {
    const int sign_bit = clq_sign_bit(codes->dtype);
    return (clq_layer_stage){.rounding = codes->rounding,
                             .zero_point = codes->zero_point + sign_bit,
                             .low = codes->low + sign_bit,
                             .high = codes->high + sign_bit};
}

/* For an operator that only makes x dense. */
static inline bool clq_describe_copy(const clq_tensor *x, clq_layer *layer) {
    layer->descriptor.kind = CLQ_COPY_LAYER;
    layer->x = *x;
    return true;
}

/* Offsets within an image and within a layer's constants are ints. */
enum { CLQ_LARGEST_IMAGE = 1 << 28 };

/* Bytes that come in a cycle from the cache that all cores share. */
enum { CLQ_SHARED_CACHE_RATE = 16 };

/* A good length for the pieces of an image that is one run of elements. */
enum { CLQ_PIECE = 1024 };

#endif
