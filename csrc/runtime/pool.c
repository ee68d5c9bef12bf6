#include "runtime/pool.h"

#include <stdlib.h>
#include <string.h>

void clq_pool_init(clq_pool *pool, clq_link *link, int64_t limit) {
    pool->link = link;
    pool->limit = limit;
    clq_mutex_init(&pool->lock);
}

static void destroy(clq_pool *pool, clq_buffer *buffer) {
    if (buffer->memory && !buffer->is_lent) CLQ_LAUNCHER(pool->link, free, buffer->memory);
    atomic_fetch_sub(&pool->held, buffer->held);
    free(buffer);
}

static clq_buffer *remove_idle(clq_pool *pool, int index) {
    clq_buffer *buffer = pool->idle[index];
    pool->count--;
    pool->bytes -= buffer->size;
    memmove((void *)&pool->idle[index], (const void *)&pool->idle[index + 1],
            (size_t)(pool->count - index) * sizeof(clq_buffer *));
    return buffer;
}

clq_buffer *clq_pool_take(clq_pool *pool, int64_t size) {
    clq_buffer *buffer = NULL;
    clq_lock(&pool->lock);
    for (int i = pool->count - 1; i >= 0 && !buffer; i--) {
        if (pool->idle[i]->size == size) buffer = remove_idle(pool, i);
    }
    clq_unlock(&pool->lock);
    return buffer;
}

static void forget_shared(clq_pool *pool, const clq_buffer *buffer) {
    clq_lock(&pool->lock);
    clq_buffer **link = &pool->shared;
    while (*link != buffer) link = &(*link)->next_shared;
    *link = buffer->next_shared;
    clq_unlock(&pool->lock);
}

void clq_pool_recycle(clq_pool *pool, clq_buffer *buffer) {
    if (buffer->shared) forget_shared(pool, buffer);
    if (!buffer->pooled || buffer->size > pool->limit) {
        destroy(pool, buffer);
        return;
    }
    clq_lock(&pool->lock);
    while (pool->count == CLQ_POOL_SLOTS || pool->bytes + buffer->size > pool->limit) {
        destroy(pool, remove_idle(pool, 0));
    }
    pool->idle[pool->count++] = buffer;
    pool->bytes += buffer->size;
    clq_unlock(&pool->lock);
}

void clq_pool_drain(clq_pool *pool) {
    clq_lock(&pool->lock);
    for (int i = 0; i < pool->count; i++) destroy(pool, pool->idle[i]);
    pool->count = 0;
    pool->bytes = 0;
    clq_unlock(&pool->lock);
}

void clq_pool_release(clq_pool *pool) {
    clq_pool_drain(pool);
    clq_mutex_destroy(&pool->lock);
}
