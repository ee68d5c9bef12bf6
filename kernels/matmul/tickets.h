/* The kernel of a CPU variant, which defines `compute_block(const product *, tile, int2 size)`.
 * Groups of one item take blocks from their queue's counter. */
#pragma once
#include "matmul/product.h"

KERNEL run(PRODUCT, int2 block, volatile __global uint *counter) {
    const product job = THIS_PRODUCT;
    const long blocks = tile_count(&job, block.x, block.y);
    long index;
    while ((index = atomic_inc(counter)) < blocks) {
        compute_block(&job, tile_at(&job, index, block.x, block.y), block);
    }
    /* Every core draws one ticket too many. The last to do so leaves the counter as it found it. */
    if (index == blocks + (long)get_num_groups(0) - 1) atomic_xchg(counter, 0);
}
