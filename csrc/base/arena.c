#include "base/arena.h"

#include <stdlib.h>

#include "base/size.h"

static int larger_first(const void *left, const void *right) {
    const clq_block *a = *(clq_block *const *)left, *b = *(clq_block *const *)right;
    if (a->size != b->size) return a->size > b->size ? -1 : 1;
    return (a > b) - (a < b);
}

/* `placed` is in the order of its offsets. */
static int64_t lowest_free(const clq_block *block, clq_block *const *placed, int count) {
    int64_t offset = 0;
    for (int i = 0; i < count; i++) {
        const clq_block *other = placed[i];
        if (other->first > block->last || other->last < block->first) continue;
        if (offset + block->size <= other->offset) break;
        offset = clq_min(clq_max(offset, other->offset + other->size), CLQ_TOO_LARGE);
    }
    return offset;
}

int64_t clq_lay_out(clq_block *blocks, int count) {
    clq_block **order = (clq_block **)malloc(((size_t)count + 1) * sizeof *order);
    if (!order) return -1;
    for (int i = 0; i < count; i++) order[i] = &blocks[i];
    qsort((void *)order, (size_t)count, sizeof *order, larger_first);
    int64_t whole = 0;
    for (int i = 0; i < count; i++) {
        clq_block *block = order[i];
        block->offset = lowest_free(block, order, i);
        whole = clq_max(whole, block->offset + block->size);
        int place = i;
        for (; place > 0 && order[place - 1]->offset > block->offset; place--)
            order[place] = order[place - 1];
        order[place] = block;
    }
    free((void *)order);
    return whole;
}
