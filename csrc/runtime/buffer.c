#include "runtime/buffer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "runtime/drivers.h"

/* Sixteen sizes to each doubling, so that near sizes share buffers and waste 6% at most. */
static int64_t size_class(int64_t size) {
    int64_t step = 256;
    while (step * 32 <= size) step *= 2;
    return clq_round_up(size, step);
}

static clq_buffer *hand_out(clq_buffer *buffer) {
    atomic_store(&buffer->references, 1);
    clq_context_retain(buffer->context);
    return buffer;
}

bool clq_pool_make_room(clq_context *context, clq_status *status) {
    if (!status->lacks_room) return false;
    clq_pool_drain(&context->pool);
    CLQ_LAUNCHER(&context->link, finish, context->queue.stream, status);
    clq_status_clear(status);
    return true;
}

bool clq_pool_tell_sizes(clq_context *context, int64_t needed, clq_status *status) {
    if (!status->lacks_room) return false;
    clq_text cause = {""};
    clq_text_append(&cause, "%s", status->message);
    clq_status_set(status, CLQ_MEMORY_ERROR,
                   "%s: %" PRId64 " bytes are needed, and the context holds %" PRId64
                   " of the %" PRId64 " that %s has. Drop some arrays, or work in parts",
                   cause.text, needed, context->pool.held, context->device.memory,
                   context->device.name);
    status->lacks_room = true;
    return false;
}

static bool has_room(const clq_context *context, int64_t size) {
    return size <= context->device.memory - context->pool.held;
}

/* Some drivers promise more memory than there is, and have the process killed when it is used. */
static bool try_to_create(clq_context *context, clq_host_use use, int64_t size, void *host,
                          clq_memory *memory, clq_status *status) {
    if (use < CLQ_BORROWS && !has_room(context, size)) {
        clq_status_set(status, CLQ_MEMORY_ERROR, "out of device memory");
        status->lacks_room = true;
        return false;
    }
    *memory = CLQ_LAUNCHER(&context->link, allocate, size, use, host, status);
    return *memory != NULL;
}

bool clq_fits_a_buffer(const clq_context *context, int64_t size, clq_status *status) {
    if (size <= context->device.max_buffer) return true;
    clq_status_set(status, CLQ_MEMORY_ERROR,
                   "an array of %" PRId64 " bytes is needed, but %s holds at most %" PRId64
                   " in one buffer. Work on it in parts",
                   size, context->device.name, context->device.max_buffer);
    status->lacks_room = true;
    return false;
}

static bool create_memory(clq_context *context, clq_host_use use, int64_t size, void *host,
                          clq_memory *memory, clq_status *status) {
    if (!clq_fits_a_buffer(context, size, status)) return false;
    return try_to_create(context, use, size, host, memory, status) ||
           (clq_pool_make_room(context, status) &&
            try_to_create(context, use, size, host, memory, status)) ||
           clq_pool_tell_sizes(context, size, status);
}

clq_buffer *clq_buffer_placeholder(clq_context *context, int64_t size, clq_status *status) {
    if (!clq_context_usable(context, status)) return NULL;
    clq_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer) {
        (void)clq_out_of_memory(status);
        return NULL;
    }
    buffer->context = context;
    buffer->size = size;
    return hand_out(buffer);
}

static clq_buffer *create(clq_context *context, clq_host_use use, int64_t size, void *host,
                          clq_status *status) {
    clq_buffer *buffer = clq_buffer_placeholder(context, size, status);
    if (!buffer || !create_memory(context, use, size, host, &buffer->memory, status)) {
        clq_buffer_release(buffer);
        return NULL;
    }
    buffer->serial = ++context->pool.last_serial;
    buffer->pooled = !host;
    buffer->borrowed = use >= CLQ_BORROWS ? host : NULL;
    buffer->held = buffer->borrowed ? 0 : size;
    atomic_fetch_add(&context->pool.held, buffer->held);
    return buffer;
}

clq_buffer *clq_buffer_allocate(clq_context *context, int64_t size, clq_status *status) {
    const int64_t max_buffer = context->device.max_buffer;
    size = clq_max(size, 1);
    if (size <= max_buffer && !context->simulating) size = clq_min(size_class(size), max_buffer);
    clq_buffer *idle = context->lost ? NULL : clq_pool_take(&context->pool, size);
    return idle ? hand_out(idle) : create(context, CLQ_APART, size, NULL, status);
}

clq_buffer *clq_buffer_allocate_exactly(clq_context *context, int64_t size, clq_status *status) {
    clq_buffer *buffer = create(context, CLQ_APART, clq_max(size, 1), NULL, status);
    if (buffer) buffer->pooled = false;
    return buffer;
}

clq_buffer *clq_buffer_snapshot(clq_context *context, void *host, int64_t size,
                                clq_status *status) {
    return create(context, CLQ_COPIES_TO_READ, size, host, status);
}

clq_buffer *clq_buffer_borrow(clq_context *context, void *host, int64_t size, bool writable,
                              clq_status *status) {
    return create(context, writable ? CLQ_BORROWS : CLQ_BORROWS_TO_READ, size, host, status);
}

clq_buffer *clq_buffer_retain(clq_buffer *buffer) {
    atomic_fetch_add(&buffer->references, 1);
    return buffer;
}

void clq_buffer_release(clq_buffer *buffer) {
    if (!buffer || clq_drivers_are_given_up() || atomic_fetch_sub(&buffer->references, 1) > 1)
        return;
    clq_context *context = buffer->context;
    if (context->lost) buffer->pooled = false; /* the driver frees it after its last use */
    clq_pool_recycle(&context->pool, buffer);
    clq_context_release(context);
}

bool clq_is_aligned(const clq_tensor *tensor, int alignment) {
    /* Each on its own, since a driver may work on an aligned copy of host memory. */
    const uintptr_t address = (uintptr_t)tensor->buffer->borrowed | (uintptr_t)tensor->offset |
                              (uintptr_t)tensor->buffer->alignment;
    return address % (uintptr_t)alignment == 0;
}
