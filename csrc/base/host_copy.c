#include "base/host_copy.h"

#include <assert.h>
#include <string.h>

#include "base/system.h"

/* One core copies far more slowly than a GPU's bus. Below this, a thread costs more than it saves.
 */
enum { BYTES_PER_THREAD = 2 << 20 };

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

typedef struct {
    clq_direction direction;
    clq_tensor tensor;
    int64_t first, count, share;
    char *consecutive;
} copy_job;

static void copy_share(const void *argument, int part) {
    const copy_job *job = argument;
    const clq_tensor *tensor = &job->tensor;
    const int size = clq_item_size(tensor);
    const int last = tensor->shape.ndim - 1;
    assert(last >= 0);
    const int64_t row_length = tensor->shape.size[last];
    const int64_t end = clq_min((part + 1) * job->share, job->count);
    for (int64_t done = part * job->share; done < end;) {
        const int64_t length = clq_min(end - done, row_length - (job->first + done) % row_length);
        const run strided = {element_at(tensor, job->first + done), tensor->stride[last]};
        const run plain = {job->consecutive + done * size, size};
        if (job->direction == CLQ_GATHER) {
            copy_run(plain, strided, length, size, tensor->swapped);
        } else {
            copy_run(strided, plain, length, size, tensor->swapped);
        }
        done += length;
    }
}

void clq_host_copy(clq_direction direction, const clq_tensor *tensor, int64_t first, int64_t count,
                   char *consecutive) {
    int64_t parts = clq_min(count * clq_item_size(tensor) / BYTES_PER_THREAD, CLQ_MAX_PARTS);
    parts = clq_max(parts > 1 ? clq_min(parts, clq_processor_count()) : 1, 1);
    copy_job job = {direction, *tensor, first, count, clq_divide_up(count, parts), NULL};
    job.consecutive = consecutive;
    clq_merge_axes(&job.tensor, NULL);
    clq_in_parallel(copy_share, &job, (int)parts);
}
