#include "runtime/pinned.h"

bool clq_pinned_block_open(clq_pinned_block *block, const clq_opencl *cl, cl_context context,
                           cl_command_queue queue, clq_status *status) {
    if (!block->memory) {
        cl_int code;
        block->memory = cl->CreateBuffer(context, CLQ_CL_MEM_ALLOC_HOST_PTR, CLQ_PINNED_BLOCK_SIZE,
                                         NULL, &code);
        if (!clq_opencl_ok(status, code, "clCreateBuffer")) return false;
    }
    if (!block->host) {
        block->host = clq_opencl_map(cl, queue, block->memory, CLQ_CL_MAP_READ | CLQ_CL_MAP_WRITE,
                                     0, CLQ_PINNED_BLOCK_SIZE, status);
    }
    return block->host != NULL;
}

void clq_pinned_block_forget_use(clq_pinned_block *block, const clq_opencl *cl) {
    if (block->last_use) cl->ReleaseEvent(block->last_use);
    block->last_use = NULL;
}

void clq_pinned_release(clq_pinned *ring, const clq_opencl *cl, cl_command_queue queue) {
    for (int i = 0; i < CLQ_PINNED_BLOCKS; i++) {
        clq_pinned_block *block = &ring->blocks[i];
        clq_status ignored = {0};
        clq_pinned_block_forget_use(block, cl);
        if (block->host) {
            clq_opencl_unmap(cl, queue, block->memory, block->host, &ignored);
            cl->Finish(queue);
        }
        if (block->memory) cl->ReleaseMemObject(block->memory);
    }
    clq_mutex_destroy(&ring->lock);
}
