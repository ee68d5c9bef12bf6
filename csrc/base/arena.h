/* Places blocks in one stretch of memory, so that those which are alive together lie apart. */
#ifndef CLQ_BASE_ARENA_H
#define CLQ_BASE_ARENA_H

#include <stdint.h>

typedef struct {
    int64_t size;    /* offsets are sums of sizes, and so are as aligned as all sizes are */
    int first, last; /* the times from and until which it is alive */
    int64_t offset;
} clq_block;

/* Sets each offset, for the largest blocks first, to the lowest that is free. Gives the size of the
 * whole, or -1 if the host has no memory. */
int64_t clq_lay_out(clq_block *blocks, int count);

#endif
