#include "base/host_copy.h"

#include <string.h>

typedef struct {
    char *at;
    int64_t stride;
} run;

static inline void copy_items(run to, run from, int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++) {
        memcpy(to.at + i * to.stride, from.at + i * from.stride, size);
    }
}

static void copy_run(run to, run from, int64_t count, int size, bool swap) {
    if (swap) {
        for (int byte = 0; byte < size; byte++) {
            copy_items((run){to.at + byte, to.stride},
                       (run){from.at + size - 1 - byte, from.stride}, count, 1);
        }
    } else if (to.stride == size && from.stride == size) {
        memcpy(to.at, from.at, (size_t)(count * size));
    } else if (size == 1) { /* constant sizes turn memcpy into a move */
        copy_items(to, from, count, 1);
    } else if (size == 2) {
        copy_items(to, from, count, 2);
    } else if (size == 4) {
        copy_items(to, from, count, 4);
    } else {
        copy_items(to, from, count, 8);
    }
}

static char *element_at(const clq_tensor *tensor, int64_t index) {
    int64_t offset = 0;
    for (int axis = tensor->shape.ndim - 1; axis >= 0; axis--) {
        offset += index % tensor->shape.size[axis] * tensor->stride[axis];
        index /= tensor->shape.size[axis];
    }
    return tensor->host + offset;
}

void clq_host_copy(clq_direction direction, const clq_tensor *tensor, int64_t first, int64_t count,
                   char *consecutive) {
    clq_tensor merged = *tensor;
    clq_merge_axes(&merged, NULL);
    const int size = clq_item_size(tensor);
    const int last = merged.shape.ndim - 1;
    const int64_t row_length = merged.shape.size[last];
    for (int64_t done = 0; done < count;) {
        const int64_t length = clq_min(count - done, row_length - (first + done) % row_length);
        const run strided = {element_at(&merged, first + done), merged.stride[last]};
        const run plain = {consecutive + done * size, size};
        if (direction == CLQ_GATHER) {
            copy_run(plain, strided, length, size, tensor->swapped);
        } else {
            copy_run(strided, plain, length, size, tensor->swapped);
        }
        done += length;
    }
}
