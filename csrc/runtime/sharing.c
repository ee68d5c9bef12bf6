#include "runtime/sharing.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/cuda_launcher.h"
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
static clq_buffer *find_and_retain(const clq_pool *pool, const clq_buffer *wanted) {
    for (clq_buffer *buffer = pool->shared; buffer; buffer = buffer->next_shared) {
        const bool same =
            buffer->memory == wanted->memory && buffer->read_only == wanted->read_only;
        int count = same ? atomic_load(&buffer->references) : 0;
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
    CLQ_CALL(status, context->device.cl, GetMemObjectInfo, (cl_mem)found->memory, \
             CLQ_CL_MEM_##query, sizeof(__typeof__(answer)), (void *)&(answer), NULL)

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
    if (parent) found->memory = (clq_memory)parent;
    if (!ASK(SIZE, size) || (flags & CLQ_CL_MEM_USE_HOST_PTR && !ASK(HOST_PTR, found->borrowed)))
        return false;
    *offset = (int64_t)origin;
    found->size = (int64_t)size;
    return true;
}

/* Takes over `described`, a placeholder that has been given another's memory. */
static clq_buffer *one_for_the_memory(clq_buffer *described, bool ok, clq_status *status) {
    clq_context *context = described->context;
    clq_lock(&context->pool.lock);
    clq_buffer *buffer = ok ? find_and_retain(&context->pool, described) : NULL;
    if (ok && !buffer &&
        (described->is_lent ||
         CLQ_CALL(status, context->device.cl, RetainMemObject, (cl_mem)described->memory))) {
        buffer = described;
        buffer->serial = ++context->pool.last_serial;
        enlist(buffer);
    }
    clq_unlock(&context->pool.lock);
    if (buffer == described) return buffer;
    described->memory = NULL;
    clq_buffer_release(described);
    return buffer;
}

clq_buffer *clq_buffer_adopt(clq_context *context, cl_mem memory, int64_t *offset,
                             clq_status *status) {
    clq_buffer *made = clq_buffer_placeholder(context, 0, status);
    if (!made) return NULL;
    made->memory = (clq_memory)memory;
    return one_for_the_memory(made, describe(context, made, offset, status), status);
}

clq_buffer *clq_buffer_at_address(clq_context *context, uint64_t address, bool read_only,
                                  int64_t *offset, clq_status *status) {
    clq_range allocation;
    if (!clq_context_usable(context, status) ||
        !clq_cuda_allocation_of(&context->link, address, &allocation, status))
        return NULL;
    clq_buffer *made = clq_buffer_placeholder(context, allocation.size, status);
    if (!made) return NULL;
    made->memory = allocation.memory;
    made->is_lent = true;
    made->read_only = read_only;
    *offset = allocation.offset;
    return one_for_the_memory(made, true, status);
}

/* Under cl_khr_icd 2.0 the table begins with a tag, and a loader calls through the handle's second
 * word instead. It sets that in the platforms that it lists, and later objects inherit it. */
static bool lacks_loader_data(const void *handle) {
    const void *const *words = (const void *const *)handle;
    const uint64_t tag = sizeof(void *) == 8 ? 0x4F50454E434C3331U : 0x434C3331U;
    return *(const uintptr_t *)words[0] == tag && !words[1];
}

static bool has_function_tables(const clq_context *context) {
    char extensions[16384] = "";
    context->device.cl->GetPlatformInfo(context->device.platform, CLQ_CL_PLATFORM_EXTENSIONS,
                                        sizeof extensions, extensions, NULL);
    return strstr(extensions, "cl_khr_icd") != NULL;
}

bool clq_suits_any_loader(const clq_context *context) {
    return has_function_tables(context) && !lacks_loader_data(context->queue.stream);
}

bool clq_predates_loader(const clq_context *context) {
    return has_function_tables(context) && lacks_loader_data(context->queue.stream) &&
           !lacks_loader_data(context->device.platform);
}
