#include "runtime/pinned.h"

#include "base/size.h"

/* A small board's GPU shares the host's memory, and has no 48 MiB of it to spare. */
void clq_pinned_init(clq_pinned *ring, int64_t device_memory) {
    enum { LEAST = 1 << 16, MOST = 16 << 20, SHARE = 256 };
    ring->block_size = LEAST;
    while (ring->block_size < clq_min(MOST, device_memory / SHARE)) ring->block_size *= 2;
    clq_mutex_init(&ring->lock);
}

void clq_pinned_block_forget_use(clq_pinned_block *block, clq_link *link) {
    if (block->last_use) CLQ_LAUNCHER(link, release_marker, block->last_use);
    block->last_use = NULL;
}

void clq_pinned_release(clq_pinned *ring, clq_link *link, clq_stream stream) {
    for (int i = 0; i < CLQ_PINNED_BLOCKS; i++) {
        clq_pinned_block_forget_use(&ring->blocks[i], link);
        CLQ_LAUNCHER(link, unpin, stream, &ring->blocks[i].pinning);
    }
    clq_mutex_destroy(&ring->lock);
}
