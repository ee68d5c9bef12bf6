/* Descriptions of arrays: type, shape, strides and place. A description owns nothing. */
#ifndef CLQ_BASE_TENSOR_H
#define CLQ_BASE_TENSOR_H

#include "base/dtype.h"
#include "base/size.h"

/* NumPy's 64, and one that a plan may add. */
enum { CLQ_MAX_DIMS = 65 };

typedef struct clq_buffer clq_buffer;

typedef struct {
    int ndim;
    int64_t size[CLQ_MAX_DIMS];
} clq_shape;

/* On the host if `host` is set, on a device if `buffer` is, and otherwise only described. */
typedef struct {
    clq_dtype dtype;
    clq_shape shape;
    int64_t stride[CLQ_MAX_DIMS]; /* in bytes */
    char *host;
    bool swapped; /* host bytes are in the other order */
    clq_buffer *buffer;
    int64_t offset; /* of the first element in the buffer, in bytes */
    int packing;    /* a weight layout; 0 for plain strided elements */
} clq_tensor;

/* Axes may count from the end. A missing axis has size 1. */
int64_t clq_shape_size(const clq_shape *shape, int axis);
int64_t clq_shape_product(const clq_shape *shape, int from_axis, int to_axis);
int64_t clq_shape_count(const clq_shape *shape);
clq_shape clq_shape_without_last(const clq_shape *shape, int axes);
clq_shape clq_shape_with(const clq_shape *shape, int64_t last_size);
bool clq_shape_equal(const clq_shape *a, const clq_shape *b);
bool clq_shape_broadcast(const clq_shape *a, const clq_shape *b, clq_shape *both);
bool clq_shape_broadcasts_to(const clq_shape *shape, const clq_shape *target);
clq_text clq_shape_text(const clq_shape *shape);

/* A C-ordered description with no place yet. */
clq_tensor clq_tensor_of(clq_dtype dtype, const clq_shape *shape);
clq_tensor clq_vector_of(clq_dtype dtype, int64_t count);

static inline bool clq_has_shape(const clq_tensor *tensor, clq_shape shape) {
    return clq_shape_equal(&tensor->shape, &shape);
}

static inline bool clq_is_given(const clq_tensor *tensor) { return tensor->dtype != CLQ_ABSENT; }
static inline int clq_item_size(const clq_tensor *tensor) { return clq_dtypes[tensor->dtype].size; }
static inline int64_t clq_count(const clq_tensor *tensor) {
    return clq_shape_count(&tensor->shape);
}
static inline int64_t clq_byte_count(const clq_tensor *tensor) {
    return clq_times(clq_count(tensor), clq_item_size(tensor));
}

bool clq_is_dense(const clq_tensor *tensor);
bool clq_is_same_view(const clq_tensor *a, const clq_tensor *b);
bool clq_may_overlap(const clq_tensor *a, const clq_tensor *b);

/* The bytes that a non-empty tensor reaches, relative to its first element: [low, high). */
void clq_tensor_span(const clq_tensor *tensor, int64_t *low, int64_t *high);

/* The axes, from the longest stride to the shortest. */
void clq_memory_order(const clq_tensor *tensor, int *order);

/* Views of the same elements. */
clq_tensor clq_transposed(const clq_tensor *tensor);                 /* the last two axes */
clq_tensor clq_permuted(const clq_tensor *tensor, const int *order); /* as np.transpose */
clq_tensor clq_broadcast_to(const clq_tensor *tensor, const clq_shape *shape);
clq_tensor clq_with_axis(const clq_tensor *tensor, int axis, int64_t size, int64_t stride);
clq_tensor clq_reshaped(const clq_tensor *dense, const clq_shape *shape);

/* Drops axes of size 1 and merges neighbours wherever both tensors, of one shape, allow it.
 * At least one axis is left. `b` may be NULL. */
void clq_merge_axes(clq_tensor *a, clq_tensor *b);

#endif
