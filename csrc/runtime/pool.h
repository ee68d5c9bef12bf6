/* The record of a context's buffers, and those that lie idle until their size is wanted again. */
#ifndef CLQ_RUNTIME_POOL_H
#define CLQ_RUNTIME_POOL_H

#include <stdatomic.h>

#include "base/system.h"
#include "base/tensor.h"
#include "runtime/launcher.h"

typedef struct clq_context clq_context;

struct clq_buffer {
    atomic_int references;
    clq_context *context;
    clq_memory memory; /* NULL for a placeholder: see runtime/buffer.h */
    int64_t serial;    /* from 1. Unlike a handle or an address, it is never used again */
    int64_t size;
    int alignment; /* of the memory that a placeholder stands for, if that is under 64 */
    int64_t held;  /* its part of the pool's count */
    bool pooled;
    const void *borrowed;    /* the host memory that it stands for, if any */
    bool shared;             /* see runtime/sharing.h */
    bool is_lent, read_only; /* by another library, which frees it */
    clq_buffer *next_shared;
};

enum { CLQ_POOL_SLOTS = 128 };

typedef struct {
    clq_link *link;
    int64_t limit; /* on the bytes that lie idle */
    clq_mutex lock;
    clq_buffer *idle[CLQ_POOL_SLOTS]; /* oldest first */
    int count;
    int64_t bytes;
    _Atomic int64_t held; /* the bytes of all the context's own buffers, in use or idle */
    _Atomic int64_t last_serial;
    clq_buffer *shared; /* a list of those in use that will not come back */
} clq_pool;

void clq_pool_init(clq_pool *pool, clq_link *link, int64_t limit);
void clq_pool_release(clq_pool *pool);

/* An idle buffer of just that size, or NULL. */
clq_buffer *clq_pool_take(clq_pool *pool, int64_t size);
/* Takes over a buffer that has no references, to keep it or to give it back to the driver. */
void clq_pool_recycle(clq_pool *pool, clq_buffer *buffer);
/* Gives the idle buffers back to the driver. */
void clq_pool_drain(clq_pool *pool);

#endif
