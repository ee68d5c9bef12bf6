/* The ring of pinned blocks that runtime/transfer.h sends data through. */
#ifndef CLQ_RUNTIME_PINNED_H
#define CLQ_RUNTIME_PINNED_H

#include "base/system.h"
#include "runtime/launcher.h"

enum { CLQ_PINNED_BLOCKS = 3 };

typedef struct {
    clq_pinning pinning;
    clq_marker last_use;
} clq_pinned_block;

typedef struct {
    clq_mutex lock;
    clq_pinned_block blocks[CLQ_PINNED_BLOCKS];
    int64_t block_size;
    int current;
    int64_t used; /* of the current block */
} clq_pinned;

void clq_pinned_init(clq_pinned *ring, int64_t device_memory);
void clq_pinned_block_forget_use(clq_pinned_block *block, clq_link *link);
void clq_pinned_release(clq_pinned *ring, clq_link *link, clq_stream stream);

#endif
