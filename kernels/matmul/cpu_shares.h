/* How cores divide a product's blocks. Each has a share of consecutive ones, which run along the
 * result's rows, so it keeps its rows of a and knows which weights come next. A core that has done
 * its own takes blocks from the far ends of the others'.
 *
 * The first of the queue's counters counts the cores that have left. Each share has two more, on a
 * line of their own if there is room: the blocks that were claimed, and those of them that were
 * stolen. */
#pragma once
#include "common/types.h"

#define WORK_COUNTERS 1024 /* CLQ_WORK_COUNTERS in csrc/runtime/context.h */

typedef struct {
    COUNTER counters;
    long blocks;
    int cores, core;
    int worth_stealing; /* the fewest blocks that repay fetching their rows */
    int visited;        /* shares, of which the first is its own */
    COUNTER claimed;    /* of the present share; null between shares */
    long first, end;    /* its blocks */
    long done;          /* of its own share */
} walk;

INLINE int counters_apart(const walk *own) { return min(WORK_COUNTERS / (own->cores + 1), 16); }

INLINE void enter_share(walk *own) {
    const int share = (own->core + own->visited) % own->cores;
    COUNTER claimed = own->counters + (share + 1) * counters_apart(own);
    own->first = share * own->blocks / own->cores;
    own->end = (share + 1) * own->blocks / own->cores;
    const bool enters =
        !own->visited || own->end - own->first - atomic_or(claimed, 0) >= own->worth_stealing;
    own->claimed = enters ? claimed : 0;
}

/* The last core to leave puts the counters back to 0. */
INLINE void leave(const walk *own) {
    if (atomic_inc(own->counters) != own->cores - 1) return;
    for (int share = 0; share <= own->cores; share++) {
        own->counters[share * counters_apart(own)] = 0;
        own->counters[share * counters_apart(own) + 1] = 0;
    }
}

/* Negative once none is left. */
INLINE long claim_block(walk *own) {
    for (; own->visited < own->cores; own->visited++, own->claimed = 0) {
        if (!own->claimed) enter_share(own);
        if (!own->claimed) continue;
        const long claims = atomic_inc(own->claimed);
        if (claims >= own->end - own->first) continue;
        return own->visited ? own->end - 1 - atomic_inc(own->claimed + 1)
                            : own->first + own->done++;
    }
    leave(own);
    return -1;
}
