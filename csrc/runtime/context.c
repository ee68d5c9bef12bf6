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
    clq_status ignored = {0};
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if ((!queue->stream && !queue->is_foreign) ||
            CLQ_LAUNCHER(&queue->context->link, finish, queue->stream, &ignored) == CLQ_OVER)
            return true;
    }
    clq_context_lose(queue->context);
    return false;
}

bool clq_queue_make_counters(clq_queue *queue, clq_status *status) {
    int32_t zeros[CLQ_WORK_COUNTERS] = {0};
    queue->counter_serial = ++queue->context->pool.last_serial;
    queue->work_counter =
        CLQ_LAUNCHER(&queue->context->link, allocate, sizeof zeros, CLQ_COPIES, zeros, status);
    return queue->work_counter != NULL;
}

bool clq_queue_open(clq_queue *queue, clq_context *context, bool profiling, clq_status *status) {
    queue->context = context;
    queue->stream = CLQ_LAUNCHER(&context->link, open_stream, profiling, status);
    return queue->stream && clq_queue_make_counters(queue, status);
}

void clq_queue_close(clq_queue *queue) {
    if (queue->work_counter) CLQ_LAUNCHER(&queue->context->link, free, queue->work_counter);
    if (queue->stream) CLQ_LAUNCHER(&queue->context->link, close_stream, queue->stream);
}

/* Whether the device writes borrowed memory itself, even at an odd address, and not a copy of it.
 * Such memory then needs no mapping, whose two commands would each wake the driver's threads. */
static bool writes_in_place(clq_context *context) {
    if (!(context->device.features & CLQ_HOST_MEMORY)) return false;
    clq_link *link = &context->link;
    char *bytes = context->probe;
    bytes[1] = 1;
    clq_status ignored = {0};
    clq_memory odd = CLQ_LAUNCHER(link, allocate, 1, CLQ_BORROWS, &bytes[1], &ignored);
    if (!odd) return false;
    const clq_queue *queue = &context->queue;
    CLQ_LAUNCHER(link, copy, queue->stream, (clq_range){queue->work_counter, 0, 1},
                 (clq_range){odd, 0, 1}, NULL, &ignored);
    const bool in_place = clq_queue_settle(queue) && bytes[1] == 0;
    CLQ_LAUNCHER(link, free, odd);
    return in_place;
}

static void free_foreign_counters(clq_context *context) {
    while (context->foreign_counters) {
        clq_foreign_counters *first = context->foreign_counters;
        context->foreign_counters = first->next;
        CLQ_LAUNCHER(&context->link, free, first->memory);
        free(first);
    }
}

clq_context *clq_context_create(const clq_device *device, const clq_launcher *launcher,
                                const char *cache_folder, int64_t cache_limit,
                                const clq_device_kind *simulated, clq_status *status) {
    if (!clq_drivers_usable(status)) return NULL;
    clq_context *context = calloc(1, sizeof *context);
    if (!context) {
        (void)clq_out_of_memory(status);
        return NULL;
    }
    atomic_init(&context->references, 1);
    context->device = *device;
    context->link = (clq_link){.launcher = launcher, .device = &context->device};
    context->workspace_limit = 128 << 20;
    context->simulating = simulated != NULL;
    if (simulated) {
        context->unoptimized = device->kind == CLQ_CPU && *simulated == CLQ_GPU;
        context->device.kind = *simulated;
        context->device.features &= CLQ_FLOAT_SUBNORMALS;
        context->device.has_callable_kernels = false;
    }
    clq_mutex_init(&context->lock);
    clq_mutex_init(&context->enqueue_lock);
    clq_mutex_init(&context->further.lock);
    clq_pinned_init(&context->pinned, device->memory);
    clq_pool_init(&context->pool, &context->link, device->memory / 8);
    clq_programs_init(&context->programs, cache_folder, cache_limit);
    if (CLQ_LAUNCHER(&context->link, open, status) &&
        clq_queue_open(&context->queue, context, false, status)) {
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
    clq_pinned_release(&context->pinned, &context->link, context->queue.stream);
    const bool is_idle = clq_queue_settle(&context->queue);
    clq_pool_release(&context->pool);
    clq_programs_release(&context->programs, &context->link);
    clq_queue_close(&context->queue);
    free_foreign_counters(context);
    context->link.launcher->close(&context->link);
    clq_mutex_destroy(&context->further.lock);
    clq_mutex_destroy(&context->enqueue_lock);
    clq_mutex_destroy(&context->lock);
    if (is_idle) free(context); /* or else its probe may yet be written */
}
