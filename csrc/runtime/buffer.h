/* Device memory, counted by reference and recycled through its context's pool.
 * A buffer that is in use keeps its context alive; one in the pool does not. */
#ifndef CLQ_RUNTIME_BUFFER_H
#define CLQ_RUNTIME_BUFFER_H

#include <stdatomic.h>

#include "base/system.h"
#include "base/tensor.h"
#include "runtime/opencl.h"

typedef struct clq_context clq_context;

struct clq_buffer {
    atomic_int references;
    clq_context *context;
    cl_mem memory;
    int64_t serial; /* from 1. Unlike a handle or an address, it is never used again */
    int64_t size;
    int64_t held; /* its part of the pool's count */
    bool pooled;
    const void *borrowed; /* the host memory that it stands for, if any */
    bool shared;          /* see runtime/sharing.h */
    clq_buffer *next_shared;
};

enum { CLQ_POOL_SLOTS = 128 };

typedef struct {
    clq_mutex lock;
    clq_buffer *idle[CLQ_POOL_SLOTS]; /* oldest first */
    int count;
    int64_t bytes;
    _Atomic int64_t held; /* the bytes of all the context's own buffers, in use or idle */
    _Atomic int64_t last_serial;
    clq_buffer *shared; /* a list of those in use that will not come back */
} clq_pool;

/* Each gives the caller one reference. */
clq_buffer *clq_buffer_allocate(clq_context *context, int64_t size, clq_status *status);
/* For data that stays: its size is not rounded up, and it goes back to the driver, not the pool. */
clq_buffer *clq_buffer_allocate_exactly(clq_context *context, int64_t size, clq_status *status);
/* A copy of host memory, made without waiting for the queue. */
clq_buffer *clq_buffer_snapshot(clq_context *context, void *host, int64_t size, clq_status *status);
/* Host memory itself. The caller keeps it alive until the queue has finished. */
clq_buffer *clq_buffer_borrow(clq_context *context, void *host, int64_t size, bool writable,
                              clq_status *status);

clq_buffer *clq_buffer_retain(clq_buffer *buffer);
void clq_buffer_release(clq_buffer *buffer);

/* Whether a device tensor's first element surely lies on a multiple of `alignment`, up to 64. */
bool clq_is_aligned(const clq_tensor *tensor, int alignment);

/* Gives the idle buffers back to the driver. */
void clq_pool_drain(clq_context *context);

/* A driver may give a buffer its memory only when a command first uses it. After a command has
 * failed: if that was for want of room, makes what room it can and clears the status. */
bool clq_pool_make_room(clq_context *context, clq_status *status);

/* If the status lacks room, adds the sizes to its message. Always false. */
bool clq_pool_tell_sizes(clq_context *context, int64_t needed, clq_status *status);

#endif
