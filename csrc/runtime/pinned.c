#include "runtime/pinned.h"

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
