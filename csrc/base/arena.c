/* Each block in turn takes the lowest place that is free for its whole life, the largest first.
 * That alone can waste half of the arena, so one that ends up too high is moved up the order and
 * all are placed again, until the arena is about as small as the largest live set. */
#include "base/arena.h"

#include <stdlib.h>
#include <string.h>

/* A round compares each block with each other. */
enum { MOST_ROUNDS = 2000, MOST_COMPARISONS = 1 << 24 };

typedef struct {
    int count;
    int64_t largest_bank;
    clq_block *blocks;
    clq_block **order;  /* in which they are placed */
    clq_block **placed; /* by bank and offset */
} arrangement;

int64_t clq_bank_size(const clq_block *blocks, int count, int bank) {
    int64_t size = -1;
    for (const clq_block *each = blocks; each < blocks + count; each++) {
        if (each->bank == bank) size = clq_max(size, each->offset + each->size);
    }
    return size;
}

static int64_t total_size(const clq_block *blocks, int count) {
    int64_t total = 0, size;
    for (int bank = 0; (size = clq_bank_size(blocks, count, bank)) >= 0; bank++)
        total = clq_min(total + size, CLQ_TOO_LARGE);
    return total;
}

static int64_t largest_live_set(const clq_block *blocks, int count) {
    int64_t largest = 0;
    for (const clq_block *born = blocks; born < blocks + count; born++) {
        int64_t live = 0;
        for (const clq_block *each = blocks; each < blocks + count; each++) {
            if (each->first <= born->first && born->first <= each->last)
                live = clq_min(live + each->size, CLQ_TOO_LARGE);
        }
        largest = clq_max(largest, live);
    }
    return largest;
}

static bool lies_below(const clq_block *a, const clq_block *b) {
    return a->bank != b->bank ? a->bank < b->bank : a->offset < b->offset;
}

/* Among the `count` that are placed already. */
static void place(const arrangement *all, int count, clq_block *block) {
    block->bank = 0;
    block->offset = 0;
    for (int i = 0; i < count; i++) {
        const clq_block *other = all->placed[i];
        if (other->bank < block->bank || other->last < block->first || block->last < other->first)
            continue;
        if (other->bank > block->bank || block->offset + block->size <= other->offset) break;
        block->offset = clq_max(block->offset, other->offset + other->size);
        if (block->offset > 0 &&
            (block->starts_bank || block->offset + block->size > all->largest_bank)) {
            block->bank++;
            block->offset = 0;
        }
    }
    int at = count;
    for (; at > 0 && lies_below(block, all->placed[at - 1]); at--)
        all->placed[at] = all->placed[at - 1];
    all->placed[at] = block;
}

static int by_need(const void *left, const void *right) {
    const clq_block *a = *(clq_block *const *)left, *b = *(clq_block *const *)right;
    if (a->starts_bank != b->starts_bank) return a->starts_bank ? -1 : 1;
    if (a->size != b->size) return a->size > b->size ? -1 : 1;
    return a < b ? -1 : 1;
}

/* Moves the block that reaches highest to an earlier turn, behind those that start a bank. The turn
 * is the first in even rounds, and varies in odd ones so that no cycle lasts. */
static void promote_highest(const arrangement *all, int round) {
    int start = 0;
    while (start < all->count - 1 && all->order[start]->starts_bank) start++;
    int from = start;
    clq_block top = {0};
    for (int i = start; i < all->count; i++) {
        const clq_block *each = all->order[i];
        const clq_block end = {.bank = each->bank, .offset = each->offset + each->size};
        if (!lies_below(&top, &end)) continue;
        top = end;
        from = i;
    }
    const unsigned scattered = (unsigned)round * 2654435761U >> 8U;
    const int to = start + (round % 2 ? (int)(scattered % (unsigned)(from - start + 1)) : 0);
    clq_block *promoted = all->order[from];
    for (int i = from; i > to; i--) all->order[i] = all->order[i - 1];
    all->order[to] = promoted;
}

static void search(const arrangement *all, clq_block *best) {
    const int count = all->count;
    const int64_t least = largest_live_set(all->blocks, count);
    const int64_t rounds = clq_min(1 + MOST_COMPARISONS / count / count, MOST_ROUNDS);
    int64_t best_size = INT64_MAX;
    for (int round = 0; round < rounds && best_size > least + least / 32; round++) {
        for (int i = 0; i < count; i++) place(all, i, all->order[i]);
        const int64_t size = total_size(all->blocks, count);
        if (size < best_size) {
            best_size = size;
            memcpy(best, all->blocks, (size_t)count * sizeof *best);
        }
        promote_highest(all, round);
    }
}

int64_t clq_lay_out(clq_block *blocks, int count, int64_t largest_bank) {
    if (count == 0) return 0;
    clq_block *trial = malloc((size_t)count * sizeof *trial);
    clq_block **lists = (clq_block **)malloc(2 * (size_t)count * sizeof *lists);
    const bool ok = trial && lists;
    if (ok) {
        memcpy(trial, blocks, (size_t)count * sizeof *trial);
        for (int i = 0; i < count; i++) lists[i] = &trial[i];
        qsort((void *)lists, (size_t)count, sizeof *lists, by_need);
        search(&(arrangement){count, largest_bank, trial, lists, lists + count}, blocks);
    }
    free(trial);
    free((void *)lists);
    return ok ? total_size(blocks, count) : -1;
}
