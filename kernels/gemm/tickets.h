/* On a CPU, groups of one item take blocks of the result from their queue's counter. */
#pragma once
#include "matmul/product.h"

#define TICKETS int2 block, COUNTER counter

INLINE bool take_block(tile *at, const product *job, long groups, TICKETS) {
    const long blocks = tile_count(job, block.x, block.y), index = atomic_inc(counter);
    if (index < blocks) *at = tile_at(job, index, block.x, block.y);
    /* Every core draws one ticket too many. The last to do so leaves the counter as it found it. */
    if (index == blocks + groups - 1) atomic_xchg(counter, 0);
    return index < blocks;
}
