/* Device memory, counted by reference and recycled through its context's pool.
 * A buffer that is in use keeps its context alive; one in the pool does not. */
#ifndef CLQ_RUNTIME_BUFFER_H
#define CLQ_RUNTIME_BUFFER_H

#include "runtime/context.h"

/* Fails with a MemoryError if the device has no buffer so large. */
bool clq_fits_a_buffer(const clq_context *context, int64_t size, clq_status *status);

/* Each gives the caller one reference. */
clq_buffer *clq_buffer_allocate(clq_context *context, int64_t size, clq_status *status);
/* For data that stays: its size is not rounded up, and it goes back to the driver, not the pool. */
clq_buffer *clq_buffer_allocate_exactly(clq_context *context, int64_t size, clq_status *status);
/* A copy of host memory, made without waiting for the queue. */
clq_buffer *clq_buffer_snapshot(clq_context *context, void *host, int64_t size, clq_status *status);
/* Host memory itself. The caller keeps it alive until the queue has finished. */
clq_buffer *clq_buffer_borrow(clq_context *context, void *host, int64_t size, bool writable,
                              clq_status *status);

/* One with no memory, for a plan that is to be bound to addresses. */
clq_buffer *clq_buffer_placeholder(clq_context *context, int64_t size, clq_status *status);

clq_buffer *clq_buffer_retain(clq_buffer *buffer);
void clq_buffer_release(clq_buffer *buffer);

/* Whether a device tensor's first element surely lies on a multiple of `alignment`, up to 64. */
bool clq_is_aligned(const clq_tensor *tensor, int alignment);

/* A driver may give a buffer its memory only when a command first uses it. After a command has
 * failed: if that was for want of room, makes what room it can and clears the status. */
bool clq_pool_make_room(clq_context *context, clq_status *status);

/* If the status lacks room, adds the sizes to its message. Always false. */
bool clq_pool_tell_sizes(clq_context *context, int64_t needed, clq_status *status);

#endif
