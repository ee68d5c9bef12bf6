#include "runtime/sharing.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/drivers.h"
#include "runtime/queue.h"

/* These two are called with the pool locked. */

static void enlist(clq_buffer *buffer) {
    clq_pool *pool = &buffer->context->pool;
    buffer->pooled = false;
    buffer->shared = true;
    buffer->next_shared = pool->shared;
    pool->shared = buffer;
}

/* One with no references is on its way out of the list. */
static clq_buffer *find_and_retain(const clq_pool *pool, cl_mem memory) {
    for (clq_buffer *buffer = pool->shared; buffer; buffer = buffer->next_shared) {
        int count = buffer->memory == memory ? atomic_load(&buffer->references) : 0;
        while (count > 0) {
            if (atomic_compare_exchange_weak(&buffer->references, &count, count + 1)) return buffer;
        }
    }
    return NULL;
}

bool clq_buffer_share(clq_buffer *buffer, clq_status *status) {
    if (!clq_drivers_usable(status)) return false;
    clq_context *context = buffer->context;
    clq_lock(&context->pool.lock);
    if (!buffer->shared) enlist(buffer);
    clq_unlock(&context->pool.lock);
    return clq_queue_await(&context->queue, &(clq_use){buffer, true}, 1, status);
}

#define ASK(query, answer) \
    CLQ_CALL(status, context->cl, GetMemObjectInfo, found->memory, CLQ_CL_MEM_##query, \
             sizeof(__typeof__(answer)), (void *)&(answer), NULL)

static bool describe(const clq_context *context, clq_buffer *found, int64_t *offset,
                     clq_status *status) {
    const cl_ulong restrictions = CLQ_CL_MEM_READ_ONLY | CLQ_CL_MEM_WRITE_ONLY |
                                  CLQ_CL_MEM_HOST_READ_ONLY | CLQ_CL_MEM_HOST_WRITE_ONLY |
                                  CLQ_CL_MEM_HOST_NO_ACCESS;
    cl_ulong flags = 0;
    cl_mem parent = NULL;
    size_t origin = 0, size = 0;
    if (!ASK(FLAGS, flags) || !ASK(ASSOCIATED_MEMOBJECT, parent) || !ASK(OFFSET, origin))
        return false;
    if (flags & restrictions) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "the array's buffer restricts reading or writing, which a clq.Array "
                        "cannot. Make it with mem_flags.READ_WRITE, or pass array.copy()");
    }
    if (parent) found->memory = parent;
    if (!ASK(SIZE, size) || (flags & CLQ_CL_MEM_USE_HOST_PTR && !ASK(HOST_PTR, found->borrowed)))
        return false;
    *offset = (int64_t)origin;
    found->size = (int64_t)size;
    return true;
}

clq_buffer *clq_buffer_adopt(clq_context *context, cl_mem memory, int64_t *offset,
                             clq_status *status) {
    if (!clq_context_usable(context, status)) return NULL;
    clq_buffer *made = calloc(1, sizeof *made);
    if (!made) {
        (void)clq_out_of_memory(status);
        return NULL;
    }
    made->memory = memory;
    clq_buffer *buffer = NULL;
    if (describe(context, made, offset, status)) {
        clq_lock(&context->pool.lock);
        buffer = find_and_retain(&context->pool, made->memory);
        if (!buffer && CLQ_CALL(status, context->cl, RetainMemObject, made->memory)) {
            buffer = made;
            atomic_init(&buffer->references, 1);
            buffer->context = clq_context_retain(context);
            buffer->serial = ++context->pool.last_serial;
            enlist(buffer);
        }
        clq_unlock(&context->pool.lock);
    }
    if (buffer != made) free(made);
    return buffer;
}

bool clq_suits_any_loader(const clq_context *context) {
    char extensions[16384] = "";
    context->cl->GetPlatformInfo(context->device.platform, CLQ_CL_PLATFORM_EXTENSIONS,
                                 sizeof extensions, extensions, NULL);
    return strstr(extensions, "cl_khr_icd") != NULL;
}
