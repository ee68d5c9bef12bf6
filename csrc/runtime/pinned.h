/* The ring of pinned blocks that runtime/transfer.h sends data through. */
#ifndef CLQ_RUNTIME_PINNED_H
#define CLQ_RUNTIME_PINNED_H

#include "base/system.h"
#include "runtime/opencl.h"

enum { CLQ_PINNED_BLOCKS = 3, CLQ_PINNED_BLOCK_SIZE = 16 << 20 };

typedef struct {
    cl_mem memory;
    char *host;
    cl_event last_use;
} clq_pinned_block;

typedef struct {
    clq_mutex lock;
    clq_pinned_block blocks[CLQ_PINNED_BLOCKS];
    int current;
    int64_t used; /* of the current block */
} clq_pinned;

/* Gives the block its memory, mapped, unless it has it. */
bool clq_pinned_block_open(clq_pinned_block *block, const clq_opencl *cl, cl_context context,
                           cl_command_queue queue, clq_status *status);
void clq_pinned_block_forget_use(clq_pinned_block *block, const clq_opencl *cl);

void clq_pinned_release(clq_pinned *ring, const clq_opencl *cl, cl_command_queue queue);

#endif
