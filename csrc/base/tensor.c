#include "base/tensor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

int64_t clq_shape_size(const clq_shape *shape, int axis) {
    if (axis < 0) axis += shape->ndim;
    return axis >= 0 && axis < shape->ndim ? shape->size[axis] : 1;
}

int64_t clq_shape_product(const clq_shape *shape, int from_axis, int to_axis) {
    int64_t product = 1;
    for (int axis = from_axis; axis < to_axis; axis++) {
        product = clq_times(product, shape->size[axis]);
    }
    return product;
}

int64_t clq_shape_count(const clq_shape *shape) { return clq_shape_product(shape, 0, shape->ndim); }

clq_shape clq_shape_without_last(const clq_shape *shape, int axes) {
    clq_shape shorter = *shape;
    shorter.ndim = shape->ndim > axes ? shape->ndim - axes : 0;
    return shorter;
}

clq_shape clq_shape_with(const clq_shape *shape, int64_t last_size) {
    clq_shape longer = *shape;
    longer.size[longer.ndim++] = last_size;
    return longer;
}

bool clq_shape_equal(const clq_shape *a, const clq_shape *b) {
    return a->ndim == b->ndim && memcmp(a->size, b->size, (size_t)a->ndim * sizeof(int64_t)) == 0;
}

bool clq_shape_broadcast(const clq_shape *a, const clq_shape *b, clq_shape *both) {
    *both = a->ndim > b->ndim ? *a : *b;
    for (int axis = 0; axis < both->ndim; axis++) {
        const int64_t a_size = clq_shape_size(a, axis - both->ndim);
        const int64_t b_size = clq_shape_size(b, axis - both->ndim);
        if (a_size != b_size && a_size != 1 && b_size != 1) return false;
        both->size[axis] = a_size == 1 ? b_size : a_size;
    }
    return true;
}

bool clq_shape_broadcasts_to(const clq_shape *shape, const clq_shape *target) {
    clq_shape both;
    return clq_shape_broadcast(shape, target, &both) && clq_shape_equal(&both, target);
}

clq_text clq_shape_text(const clq_shape *shape) {
    clq_text text = {"("};
    for (int axis = 0; axis < shape->ndim; axis++) {
        clq_text_append(&text, "%s%" PRId64, axis ? ", " : "", shape->size[axis]);
    }
    clq_text_append(&text, shape->ndim == 1 ? ",)" : ")");
    return text;
}

clq_tensor clq_tensor_of(clq_dtype dtype, const clq_shape *shape) {
    clq_tensor tensor = {.dtype = dtype, .shape = *shape};
    int64_t stride = clq_dtypes[dtype].size;
    for (int axis = shape->ndim - 1; axis >= 0; axis--) {
        tensor.stride[axis] = stride;
        stride = clq_times(stride, clq_max(shape->size[axis], 1));
    }
    return tensor;
}

clq_tensor clq_vector_of(clq_dtype dtype, int64_t count) {
    return clq_tensor_of(dtype, &(clq_shape){1, {count}});
}

bool clq_is_dense(const clq_tensor *tensor) {
    if (clq_count(tensor) == 0) return true;
    int64_t stride = clq_item_size(tensor);
    for (int axis = tensor->shape.ndim - 1; axis >= 0; axis--) {
        if (tensor->shape.size[axis] != 1 && tensor->stride[axis] != stride) return false;
        stride = clq_times(stride, tensor->shape.size[axis]);
    }
    return true;
}

bool clq_is_same_view(const clq_tensor *a, const clq_tensor *b) {
    return a->host == b->host && a->buffer == b->buffer && a->offset == b->offset &&
           a->dtype == b->dtype && a->swapped == b->swapped &&
           clq_shape_equal(&a->shape, &b->shape) &&
           memcmp(a->stride, b->stride, (size_t)a->shape.ndim * sizeof(int64_t)) == 0;
}

void clq_tensor_span(const clq_tensor *tensor, int64_t *low, int64_t *high) {
    *low = 0;
    *high = clq_item_size(tensor);
    for (int axis = 0; axis < tensor->shape.ndim; axis++) {
        const int64_t reach = (tensor->shape.size[axis] - 1) * tensor->stride[axis];
        *(reach < 0 ? low : high) += reach;
    }
}

bool clq_may_overlap(const clq_tensor *a, const clq_tensor *b) {
    if (!clq_is_given(a) || !clq_is_given(b) || a->buffer != b->buffer) return false;
    if (clq_count(a) == 0 || clq_count(b) == 0) return false;
    int64_t a_low, a_high, b_low, b_high;
    clq_tensor_span(a, &a_low, &a_high);
    clq_tensor_span(b, &b_low, &b_high);
    const int64_t a_start = a->host ? (int64_t)(uintptr_t)a->host : a->offset;
    const int64_t b_start = b->host ? (int64_t)(uintptr_t)b->host : b->offset;
    return a_start + a_low < b_start + b_high && b_start + b_low < a_start + a_high;
}

void clq_memory_order(const clq_tensor *tensor, int *order) {
    for (int axis = 0; axis < tensor->shape.ndim; axis++) {
        int at = axis;
        for (; at > 0 && llabs(tensor->stride[order[at - 1]]) < llabs(tensor->stride[axis]); at--) {
            order[at] = order[at - 1];
        }
        order[at] = axis;
    }
}

clq_tensor clq_transposed(const clq_tensor *tensor) {
    clq_tensor view = *tensor;
    const int last = tensor->shape.ndim - 1;
    for (int i = 0; i < 2; i++) {
        view.shape.size[last - i] = tensor->shape.size[last - 1 + i];
        view.stride[last - i] = tensor->stride[last - 1 + i];
    }
    return view;
}

clq_tensor clq_permuted(const clq_tensor *tensor, const int *order) {
    clq_tensor view = *tensor;
    for (int axis = 0; axis < tensor->shape.ndim; axis++) {
        view.shape.size[axis] = tensor->shape.size[order[axis]];
        view.stride[axis] = tensor->stride[order[axis]];
    }
    return view;
}

clq_tensor clq_broadcast_to(const clq_tensor *tensor, const clq_shape *shape) {
    clq_tensor view = *tensor;
    view.shape = *shape;
    for (int axis = -shape->ndim; axis < 0; axis++) {
        const bool repeats = clq_shape_size(&tensor->shape, axis) == 1;
        view.stride[shape->ndim + axis] = repeats ? 0 : tensor->stride[tensor->shape.ndim + axis];
    }
    return view;
}

clq_tensor clq_with_axis(const clq_tensor *tensor, int axis, int64_t size, int64_t stride) {
    clq_tensor view = *tensor;
    for (int later = axis; later < tensor->shape.ndim; later++) {
        view.shape.size[later + 1] = tensor->shape.size[later];
        view.stride[later + 1] = tensor->stride[later];
    }
    view.shape.ndim++;
    view.shape.size[axis] = size;
    view.stride[axis] = stride;
    return view;
}

clq_tensor clq_reshaped(const clq_tensor *dense, const clq_shape *shape) {
    clq_tensor view = clq_tensor_of(dense->dtype, shape);
    view.host = dense->host;
    view.buffer = dense->buffer;
    view.offset = dense->offset;
    return view;
}

void clq_merge_axes(clq_tensor *a, clq_tensor *b) {
    if (!b) b = a;
    int kept = 0;
    for (int axis = 0; axis < a->shape.ndim; axis++) {
        int64_t size = a->shape.size[axis];
        if (size == 1) continue;
        if (kept > 0 && a->stride[kept - 1] == a->stride[axis] * size &&
            b->stride[kept - 1] == b->stride[axis] * size) {
            size *= a->shape.size[--kept];
        }
        a->shape.size[kept] = size;
        a->stride[kept] = a->stride[axis];
        b->stride[kept] = b->stride[axis];
        kept++;
    }
    a->shape.ndim = kept;
    if (kept == 0) {
        a->shape = (clq_shape){1, {1}};
        a->stride[0] = clq_item_size(a);
        b->stride[0] = clq_item_size(b);
    }
    b->shape = a->shape;
}
