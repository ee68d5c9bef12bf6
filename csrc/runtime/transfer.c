#include "runtime/transfer.h"

#include <assert.h>
#include <stdlib.h>

#include "base/host_copy.h"
#include "runtime/direct.h"
#include "runtime/opencl_launcher.h"
#include "runtime/queue.h"
#include "runtime/waiting.h"

enum { CHUNK_ALIGNMENT = 256 };

static bool copy_mapped(clq_direction direction, const clq_tensor *host, const clq_tensor *device,
                        clq_status *status) {
    clq_context *context = device->buffer->context;
    const clq_range range = {device->buffer->memory, device->offset, clq_byte_count(host)};
    clq_link *link = &context->link;
    clq_stream stream = context->queue.stream;
    const int64_t so_far = clq_direct_commands_so_far(link);
    char *direct = clq_direct_address(link, stream, range);
    char *bytes = direct ? direct : clq_opencl_map(link, stream, direction, range, true, status);
    if (!bytes) return false;
    clq_direct_note_over(link, stream, so_far);
    clq_host_copy(direction, host, 0, clq_count(host), bytes);
    return direct || clq_opencl_unmap(link, stream, range.memory, bytes, status);
}

bool clq_return_borrowed(clq_buffer *buffer, clq_status *status) {
    clq_context *context = buffer->context;
    if (context->writes_in_place) return clq_queue_finish(&context->queue, status);
    char *bytes = clq_opencl_map(&context->link, context->queue.stream, CLQ_SCATTER,
                                 (clq_range){buffer->memory, 0, buffer->size}, false, status);
    return bytes &&
           clq_opencl_unmap(&context->link, context->queue.stream, buffer->memory, bytes, status) &&
           clq_queue_finish(&context->queue, status);
}

/* A blocking read that fails may still be enqueued, so it is not given the stack to write to. */
bool clq_read_flag(clq_queue *queue, const clq_buffer *flag, bool *raised, clq_status *status) {
    int32_t *value = malloc(sizeof *value);
    if (!value) return clq_out_of_memory(status);
    const bool ok = CLQ_WAIT(status, queue->context, read, queue->stream,
                             (clq_range){flag->memory, 0, sizeof *value}, value);
    *raised = ok && *value;
    if (!queue->context->lost) free(value);
    return ok; // NOLINT(clang-analyzer-unix.Malloc): a lost context's driver keeps it
}

static bool wait_for(clq_context *context, clq_pinned_block *block, clq_status *status) {
    const bool ok = !block->last_use || CLQ_WAIT(status, context, wait, block->last_use);
    clq_pinned_block_forget_use(block, &context->link);
    return ok;
}

/* Elements [first, first + count) of a transfer, and the pinned bytes that they pass through. */
typedef struct {
    int64_t first, count;
    clq_pinned_block *block;
    char *bytes;
} chunk;

/* Small chunks share a block, so that a call with many small operands does not wait. */
static bool reserve_chunk(clq_context *context, const clq_tensor *host, int64_t first, chunk *next,
                          clq_status *status) {
    clq_pinned *ring = &context->pinned;
    assert(clq_item_size(host) > 0);
    if (!clq_context_usable(context, status)) return false; /* a block may still be in use */
    next->first = first;
    next->count = clq_min(clq_count(host) - first, ring->block_size / clq_item_size(host));
    const int64_t size = clq_round_up(next->count * clq_item_size(host), CHUNK_ALIGNMENT);
    if (ring->used + size > ring->block_size) {
        ring->current = (ring->current + 1) % CLQ_PINNED_BLOCKS;
        ring->used = 0;
        if (!wait_for(context, &ring->blocks[ring->current], status)) return false;
    }
    next->block = &ring->blocks[ring->current];
    clq_pinning *pinning = &next->block->pinning;
    if (!pinning->host && !CLQ_LAUNCHER(&context->link, pin, context->queue.stream,
                                        ring->block_size, pinning, status))
        return false;
    next->bytes = pinning->host + ring->used;
    ring->used += size;
    return true;
}

static bool enqueue_chunk(clq_direction direction, const chunk *moving, const clq_tensor *device,
                          clq_status *status) {
    clq_context *context = device->buffer->context;
    const clq_range range = {device->buffer->memory,
                             device->offset + moving->first * clq_item_size(device),
                             moving->count * clq_item_size(device)};
    clq_stream stream = context->queue.stream;
    clq_marker done = NULL;
    if (!CLQ_LAUNCHER(&context->link, transfer, stream, direction, range, moving->bytes, &done,
                      status))
        return false;
    clq_pinned_block_forget_use(moving->block, &context->link);
    moving->block->last_use = done;
    return CLQ_LAUNCHER(&context->link, flush, stream, status);
}

/* If the next chunk is to wait long for its block, waits with the ring unlocked. */
static bool outwait_block(clq_context *context, int64_t bytes_left, clq_status *status) {
    clq_pinned *ring = &context->pinned;
    clq_marker last_use = ring->blocks[(ring->current + 1) % CLQ_PINNED_BLOCKS].last_use;
    if (!last_use || ring->used + bytes_left <= ring->block_size ||
        !clq_wait_is_long(context, 0, status))
        return true;
    if (!CLQ_LAUNCHER(&context->link, retain_marker, last_use, status)) return false;
    clq_unlock(&ring->lock);
    const bool ok = clq_outwait_marker(context, last_use, status);
    clq_lock(&ring->lock);
    CLQ_LAUNCHER(&context->link, release_marker, last_use);
    return ok;
}

static bool upload_pinned(const clq_tensor *host, const clq_tensor *device, clq_status *status) {
    clq_context *context = device->buffer->context;
    chunk sending = {0};
    for (int64_t first = 0; first < clq_count(host); first += sending.count) {
        if (!outwait_block(context, (clq_count(host) - first) * clq_item_size(host), status) ||
            !reserve_chunk(context, host, first, &sending, status)) {
            return false;
        }
        clq_host_copy(CLQ_GATHER, host, first, sending.count, sending.bytes);
        if (!enqueue_chunk(CLQ_GATHER, &sending, device, status)) return false;
    }
    return true;
}

/* Each chunk is requested before the one ahead of it is unloaded. */
static bool download_pinned(const clq_tensor *host, const clq_tensor *device, clq_status *status) {
    clq_context *context = device->buffer->context;
    chunk arriving = {0};
    do {
        const int64_t first = arriving.first + arriving.count;
        chunk next = {0};
        if (first < clq_count(host) && !(reserve_chunk(context, host, first, &next, status) &&
                                         enqueue_chunk(CLQ_SCATTER, &next, device, status))) {
            return false;
        }
        if (arriving.block) {
            if (!wait_for(context, arriving.block, status)) return false;
            clq_host_copy(CLQ_SCATTER, host, arriving.first, arriving.count, arriving.bytes);
        }
        arriving = next;
    } while (arriving.block);
    return true;
}

static bool copy_pinned(clq_direction direction, const clq_tensor *host, const clq_tensor *device,
                        clq_status *status) {
    clq_pinned *ring = &device->buffer->context->pinned;
    clq_lock(&ring->lock);
    const bool ok = direction == CLQ_GATHER ? upload_pinned(host, device, status)
                                            : download_pinned(host, device, status);
    clq_unlock(&ring->lock);
    return ok;
}

static bool transfer(clq_direction direction, const clq_tensor *host, const clq_tensor *device,
                     clq_status *status) {
    clq_context *context = device->buffer->context;
    if (clq_count(host) == 0) return true;
    const clq_use use = {device->buffer, direction == CLQ_GATHER};
    if (!clq_queue_await(&context->queue, &use, 1, status)) return false;
    const bool maps = context->device.features & CLQ_HOST_MEMORY;
    if (!maps && direction == CLQ_GATHER) return copy_pinned(direction, host, device, status);

    /* The others wait for all that is ahead of them. */
    const int64_t so_far = clq_own_work_so_far(context);
    const bool ok = clq_outwait_queue(&context->queue, 0, status) &&
                    (maps ? copy_mapped : copy_pinned)(direction, host, device, status);
    if (ok) clq_own_work_is_over(context, so_far);
    return ok;
}

static bool transfer_if_room(clq_direction direction, const clq_tensor *host,
                             const clq_tensor *device, clq_status *status) {
    clq_context *context = device->buffer->context;
    return transfer(direction, host, device, status) ||
           (clq_pool_make_room(context, status) && transfer(direction, host, device, status)) ||
           clq_pool_tell_sizes(context, device->buffer->size, status);
}

bool clq_upload(const clq_tensor *host, const clq_tensor *device, clq_status *status) {
    return transfer_if_room(CLQ_GATHER, host, device, status);
}

bool clq_download(const clq_tensor *device, const clq_tensor *host, clq_status *status) {
    return transfer_if_room(CLQ_SCATTER, host, device, status);
}
