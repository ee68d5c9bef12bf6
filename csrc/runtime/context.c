#include "runtime/context.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "runtime/drivers.h"

static atomic_bool any_lost;

void clq_context_lose(clq_context *context) { any_lost = context->lost = true; }

bool clq_any_context_was_lost(void) { return any_lost; }

bool clq_context_usable(const clq_context *context, clq_status *status) {
    static const char LOST[] = "the context is lost";
    if (!context->lost) return clq_drivers_usable(status);
    if (strstr(status->message, LOST)) return false;
    clq_text cause = {""};
    if (status->code != CLQ_OK) clq_text_append(&cause, "%s, and ", status->message);
    return clq_fail(status, CLQ_DEVICE_ERROR,
                    "%s%s, with its arrays, since the driver of %s aborted work or cannot wait for "
                    "it. Open another with clq.set_device or clq.Context, or restart the process",
                    cause.text, LOST, context->device.name);
}

bool clq_queue_settle(const clq_queue *queue) {
    enum { ATTEMPTS = 2 };
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (!queue->handle || queue->context->cl->Finish(queue->handle) == CLQ_CL_SUCCESS)
            return true;
    }
    clq_context_lose(queue->context);
    return false;
}

bool clq_queue_open(clq_queue *queue, clq_context *context, bool profiling, clq_status *status) {
    const clq_opencl *cl = context->cl;
    cl_int code, zeros[CLQ_WORK_COUNTERS] = {0};
    queue->context = context;
    queue->counter_serial = ++context->pool.last_serial;
    queue->handle = cl->CreateCommandQueue(context->handle, context->device.id,
                                           profiling ? CLQ_CL_QUEUE_PROFILING_ENABLE : 0, &code);
    if (!clq_opencl_ok(status, code, "clCreateCommandQueue")) return false;
    queue->work_counter =
        cl->CreateBuffer(context->handle, CLQ_CL_MEM_COPY_HOST_PTR, sizeof zeros, zeros, &code);
    return clq_opencl_ok(status, code, "clCreateBuffer");
}

void clq_queue_close(clq_queue *queue) {
    if (queue->work_counter) queue->context->cl->ReleaseMemObject(queue->work_counter);
    if (queue->handle) queue->context->cl->ReleaseCommandQueue(queue->handle);
}

/* Whether the device writes borrowed memory itself, even at an odd address, and not a copy of it.
 * Such memory then needs no mapping, whose two commands would each wake the driver's threads. */
static bool writes_in_place(clq_context *context) {
    if (!(context->device.features & CLQ_HOST_MEMORY)) return false;
    const clq_opencl *cl = context->cl;
    char *bytes = context->probe;
    bytes[1] = 1;
    cl_int code;
    cl_mem odd = cl->CreateBuffer(context->handle, CLQ_CL_MEM_READ_WRITE | CLQ_CL_MEM_USE_HOST_PTR,
                                  1, &bytes[1], &code);
    if (code != CLQ_CL_SUCCESS) return false;
    const clq_queue *queue = &context->queue;
    cl->EnqueueCopyBuffer(queue->handle, queue->work_counter, odd, 0, 0, 1, 0, NULL, NULL);
    const bool in_place = clq_queue_settle(queue) && bytes[1] == 0;
    cl->ReleaseMemObject(odd);
    return in_place;
}

static bool connect_to_device(clq_context *context, clq_status *status) {
    const clq_device *device = &context->device;
    const intptr_t properties[] = {CLQ_CL_CONTEXT_PLATFORM, (intptr_t)device->platform, 0};
    cl_int code;
    context->handle = context->cl->CreateContext(properties, 1, &device->id, NULL, NULL, &code);
    return clq_opencl_ok(status, code, "clCreateContext") &&
           clq_queue_open(&context->queue, context, false, status);
}

clq_context *clq_context_create(const clq_device *device, const char *cache_folder,
                                int64_t cache_limit, const clq_device_kind *simulated,
                                clq_status *status) {
    if (!clq_drivers_usable(status)) return NULL;
    clq_context *context = calloc(1, sizeof *context);
    if (!context) {
        (void)clq_out_of_memory(status);
        return NULL;
    }
    atomic_init(&context->references, 1);
    context->device = *device;
    context->cl = device->cl;
    context->workspace_limit = 128 << 20;
    context->simulating = simulated != NULL;
    if (simulated) {
        context->unoptimized = device->kind == CLQ_CPU && *simulated == CLQ_GPU;
        context->device.kind = *simulated;
        context->device.features &= CLQ_FLOAT_SUBNORMALS;
    }
    clq_mutex_init(&context->lock);
    clq_mutex_init(&context->enqueue_lock);
    clq_mutex_init(&context->further.lock);
    clq_mutex_init(&context->pinned.lock);
    clq_pool_init(&context->pool, context->cl, device->memory / 8);
    clq_programs_init(&context->programs, cache_folder, cache_limit);
    if (connect_to_device(context, status)) {
        context->writes_in_place = writes_in_place(context);
        if (clq_context_usable(context, status)) return context;
    }
    clq_context_release(context);
    return NULL;
}

clq_context *clq_context_retain(clq_context *context) {
    atomic_fetch_add(&context->references, 1);
    return context;
}

void clq_context_release(clq_context *context) {
    if (!context || clq_drivers_are_given_up() || atomic_fetch_sub(&context->references, 1) > 1)
        return;
    clq_pinned_release(&context->pinned, context->cl, context->queue.handle);
    const bool is_idle = clq_queue_settle(&context->queue);
    clq_pool_release(&context->pool);
    clq_programs_release(&context->programs, context->cl);
    clq_queue_close(&context->queue);
    if (context->handle) context->cl->ReleaseContext(context->handle);
    clq_mutex_destroy(&context->further.lock);
    clq_mutex_destroy(&context->enqueue_lock);
    clq_mutex_destroy(&context->lock);
    if (is_idle) free(context); /* or else its probe may yet be written */
}
