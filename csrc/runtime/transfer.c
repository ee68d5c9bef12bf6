#include "runtime/transfer.h"

#include <assert.h>

#include "base/host_copy.h"
#include "runtime/context.h"
#include "runtime/waiting.h"

enum { BLOCK_SIZE = 16 << 20, PIECE_ALIGNMENT = 256 };

static char *map(clq_context *context, cl_mem memory, cl_ulong access, int64_t offset, int64_t size,
                 clq_status *status) {
    cl_int code;
    char *host = context->cl->EnqueueMapBuffer(context->queue.handle, memory, true, access,
                                               (size_t)offset, (size_t)size, 0, NULL, NULL, &code);
    return clq_opencl_ok(status, code, "clEnqueueMapBuffer") ? host : NULL;
}

/* A buffer that stays mapped is never freed, hence the second try. */
static bool unmap(clq_context *context, cl_mem memory, char *host, clq_status *status) {
    cl_command_queue queue = context->queue.handle;
    return context->cl->EnqueueUnmapMemObject(queue, memory, host, 0, NULL, NULL) ==
               CLQ_CL_SUCCESS ||
           CLQ_CALL(status, context->cl, EnqueueUnmapMemObject, queue, memory, host, 0, NULL, NULL);
}

static bool copy_mapped(clq_direction direction, const clq_tensor *host, const clq_tensor *device,
                        clq_status *status) {
    clq_context *context = device->buffer->context;
    const cl_ulong access = direction == CLQ_GATHER ? CLQ_CL_MAP_WRITE : CLQ_CL_MAP_READ;
    char *bytes =
        map(context, device->buffer->memory, access, device->offset, clq_byte_count(host), status);
    if (!bytes) return false;
    clq_host_copy(direction, host, 0, clq_count(host), bytes);
    return unmap(context, device->buffer->memory, bytes, status);
}

bool clq_writes_in_place(clq_context *context) {
    if (!(context->device.features & CLQ_HOST_MEMORY)) return false;
    const clq_opencl *cl = context->cl;
    char *bytes = context->probe;
    bytes[1] = 1;
    cl_int code;
    cl_mem odd = cl->CreateBuffer(context->handle, CLQ_CL_MEM_READ_WRITE | CLQ_CL_MEM_USE_HOST_PTR,
                                  1, &bytes[1], &code);
    if (code != CLQ_CL_SUCCESS) return false;
    const clq_queue *queue = &context->queue;
    cl->EnqueueCopyBuffer(queue->handle, queue->work_counter, odd, 0, 0, 1, 0, NULL, NULL);
    const bool in_place = cl->Finish(queue->handle) == CLQ_CL_SUCCESS && bytes[1] == 0;
    cl->ReleaseMemObject(odd);
    return in_place;
}

bool clq_return_borrowed(clq_buffer *buffer, clq_status *status) {
    clq_context *context = buffer->context;
    if (context->writes_in_place) return clq_queue_finish(&context->queue, status);
    cl_int code;
    char *bytes =
        context->cl->EnqueueMapBuffer(context->queue.handle, buffer->memory, false, CLQ_CL_MAP_READ,
                                      0, (size_t)buffer->size, 0, NULL, NULL, &code);
    return clq_opencl_ok(status, code, "clEnqueueMapBuffer") &&
           unmap(context, buffer->memory, bytes, status) &&
           clq_queue_finish(&context->queue, status);
}

static void forget_last_use(clq_context *context, clq_pinned_block *block) {
    if (block->last_use) context->cl->ReleaseEvent(block->last_use);
    block->last_use = NULL;
}

static bool wait_for(clq_context *context, clq_pinned_block *block, clq_status *status) {
    const bool ok =
        !block->last_use || CLQ_CALL(status, context->cl, WaitForEvents, 1, &block->last_use);
    if (!ok) context->cl->Finish(context->queue.handle); /* ahead of the block's next use */
    forget_last_use(context, block);
    return ok;
}

static bool pin(clq_context *context, clq_pinned_block *block, clq_status *status) {
    if (!block->memory) {
        cl_int code;
        block->memory = context->cl->CreateBuffer(context->handle, CLQ_CL_MEM_ALLOC_HOST_PTR,
                                                  BLOCK_SIZE, NULL, &code);
        if (!clq_opencl_ok(status, code, "clCreateBuffer")) return false;
    }
    if (!block->host) {
        block->host =
            map(context, block->memory, CLQ_CL_MAP_READ | CLQ_CL_MAP_WRITE, 0, BLOCK_SIZE, status);
    }
    return block->host != NULL;
}

/* Elements [first, first + count) of a transfer, and the pinned bytes that they pass through. */
typedef struct {
    int64_t first, count;
    clq_pinned_block *block;
    char *bytes;
} piece;

/* Small pieces share a block, so that a call with many small operands does not wait. */
static bool reserve_piece(clq_context *context, const clq_tensor *host, int64_t first, piece *next,
                          clq_status *status) {
    clq_pinned *ring = &context->pinned;
    assert(clq_item_size(host) > 0);
    next->first = first;
    next->count = clq_min(clq_count(host) - first, BLOCK_SIZE / clq_item_size(host));
    const int64_t size = clq_round_up(next->count * clq_item_size(host), PIECE_ALIGNMENT);
    if (ring->used + size > BLOCK_SIZE) {
        ring->current = (ring->current + 1) % CLQ_PINNED_BLOCKS;
        ring->used = 0;
        if (!wait_for(context, &ring->blocks[ring->current], status)) return false;
    }
    next->block = &ring->blocks[ring->current];
    if (!pin(context, next->block, status)) return false;
    next->bytes = next->block->host + ring->used;
    ring->used += size;
    return true;
}

static bool enqueue_piece(clq_direction direction, const piece *part, const clq_tensor *device,
                          clq_status *status) {
    clq_context *context = device->buffer->context;
    const size_t offset = (size_t)(device->offset + part->first * clq_item_size(device));
    const size_t size = (size_t)(part->count * clq_item_size(device));
    cl_event done = NULL;
    const bool ok =
        direction == CLQ_GATHER
            ? CLQ_CALL(status, context->cl, EnqueueWriteBuffer, context->queue.handle,
                       device->buffer->memory, false, offset, size, part->bytes, 0, NULL, &done)
            : CLQ_CALL(status, context->cl, EnqueueReadBuffer, context->queue.handle,
                       device->buffer->memory, false, offset, size, part->bytes, 0, NULL, &done);
    if (!ok) return false;
    forget_last_use(context, part->block);
    part->block->last_use = done;
    return CLQ_CALL(status, context->cl, Flush, context->queue.handle);
}

/* If the next piece is to wait long for its block, waits with the ring unlocked. */
static bool outwait_block(clq_context *context, int64_t bytes_left, clq_status *status) {
    clq_pinned *ring = &context->pinned;
    cl_event last_use = ring->blocks[(ring->current + 1) % CLQ_PINNED_BLOCKS].last_use;
    if (!last_use || ring->used + bytes_left <= BLOCK_SIZE || !clq_wait_is_long(context, 0, status))
        return true;
    if (!CLQ_CALL(status, context->cl, RetainEvent, last_use)) return false;
    clq_unlock(&ring->lock);
    const bool ok = clq_outwait_event(context, last_use, status);
    clq_lock(&ring->lock);
    context->cl->ReleaseEvent(last_use);
    return ok;
}

static bool upload_pinned(const clq_tensor *host, const clq_tensor *device, clq_status *status) {
    clq_context *context = device->buffer->context;
    piece part = {0};
    for (int64_t first = 0; first < clq_count(host); first += part.count) {
        if (!outwait_block(context, (clq_count(host) - first) * clq_item_size(host), status) ||
            !reserve_piece(context, host, first, &part, status)) {
            return false;
        }
        clq_host_copy(CLQ_GATHER, host, first, part.count, part.bytes);
        if (!enqueue_piece(CLQ_GATHER, &part, device, status)) return false;
    }
    return true;
}

/* Each piece is requested before the one ahead of it is unloaded. */
static bool download_pinned(const clq_tensor *host, const clq_tensor *device, clq_status *status) {
    clq_context *context = device->buffer->context;
    piece arriving = {0};
    do {
        const int64_t first = arriving.first + arriving.count;
        piece next = {0};
        if (first < clq_count(host) && !(reserve_piece(context, host, first, &next, status) &&
                                         enqueue_piece(CLQ_SCATTER, &next, device, status))) {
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

void clq_pinned_release(clq_context *context) {
    for (int i = 0; i < CLQ_PINNED_BLOCKS; i++) {
        clq_pinned_block *block = &context->pinned.blocks[i];
        clq_status ignored = {0};
        forget_last_use(context, block);
        if (block->host) {
            unmap(context, block->memory, block->host, &ignored);
            context->cl->Finish(context->queue.handle);
        }
        if (block->memory) context->cl->ReleaseMemObject(block->memory);
    }
}
