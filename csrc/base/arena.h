/* Places blocks of memory in an arena, so that two overlap only if they are never alive together.
 * It is a pure function of their sizes and lifetimes.
 *
 * A device limits the size of one buffer, so an arena may be several, which are its banks. */
#ifndef CLQ_BASE_ARENA_H
#define CLQ_BASE_ARENA_H

#include <stdbool.h>

#include "base/size.h"

typedef struct {
    int64_t size;     /* offsets are sums of sizes, and so are as aligned as all sizes are */
    int first, last;  /* the times at which it is alive, both included */
    bool starts_bank; /* its offset must be 0 */

    int bank; /* from 0, with none left out */
    int64_t offset;
} clq_block;

/* A block that is larger than `largest_bank` starts a bank, and makes it that large. Gives the size
 * of all the banks, or -1 if the host has no memory. */
int64_t clq_lay_out(clq_block *blocks, int count, int64_t largest_bank);

/* Of blocks that are laid out. It is -1 for a bank that does not exist. */
int64_t clq_bank_size(const clq_block *blocks, int count, int bank);

#endif
