#include "runtime/context.h"

#include <stdlib.h>

#include "runtime/drivers.h"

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
    clq_mutex_init(&context->further.lock);
    clq_mutex_init(&context->pool.lock);
    clq_mutex_init(&context->pinned.lock);
    clq_programs_init(&context->programs, cache_folder, cache_limit);
    if (connect_to_device(context, status)) {
        context->writes_in_place = clq_writes_in_place(context);
        return context;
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
    clq_pinned_release(context);
    if (context->queue.handle) context->cl->Finish(context->queue.handle);
    clq_pool_drain(context);
    clq_programs_release(context);
    clq_queue_close(&context->queue);
    if (context->handle) context->cl->ReleaseContext(context->handle);
    clq_mutex_destroy(&context->pinned.lock);
    clq_mutex_destroy(&context->pool.lock);
    clq_mutex_destroy(&context->further.lock);
    clq_mutex_destroy(&context->lock);
    free(context);
}

bool clq_context_finish(clq_context *context, clq_status *status) {
    return clq_drivers_usable(status) && clq_queue_await(&context->queue, NULL, 0, status) &&
           clq_queue_finish(&context->queue, status);
}
