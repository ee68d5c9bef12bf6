#include "runtime/waiting.h"

#include <stdlib.h>

enum { LONG_NANOSECONDS = 20 * 1000 * 1000, MILLISECONDS_BETWEEN_ASKING = 50 };

typedef struct {
    clq_context *context;
    cl_event event;
} waiter;

static atomic_int waiters;

bool clq_has_waiters(void) { return atomic_load(&waiters) > 0; }

int64_t clq_own_work_so_far(const clq_context *context) { return context->submitted; }

/* If threads race here, the backlog is too large until the next wait, which does no harm. */
void clq_own_work_is_over(clq_context *context, int64_t so_far) {
    if (so_far > context->finished) {
        atomic_store_explicit(&context->finished, so_far, memory_order_relaxed);
    }
}

int64_t clq_queues_backlog(const clq_context *context) {
    return context->submitted - context->finished + context->further.duration;
}

/* An event that another queue waits for must have been flushed. */
bool clq_queue_mark(const clq_queue *queue, cl_event *event, clq_status *status) {
    const clq_opencl *cl = queue->context->cl;
    if (!CLQ_CALL(status, cl, EnqueueMarkerWithWaitList, queue->handle, 0, NULL, event))
        return false;
    if (CLQ_CALL(status, cl, Flush, queue->handle)) return true;
    cl->ReleaseEvent(*event);
    return false;
}

bool clq_wait_is_long(const clq_context *context, int64_t more, const clq_status *status) {
    return status->interrupts && clq_queues_backlog(context) + more >= LONG_NANOSECONDS;
}

/* The driver's own wait, which follows, reports any fault. */
static void wait_and_leave(void *argument) {
    waiter *own = argument;
    own->context->cl->WaitForEvents(1, &own->event);
    own->context->cl->ReleaseEvent(own->event);
    clq_context_release(own->context);
    free(own);
    atomic_fetch_sub(&waiters, 1);
}

/* Takes over the event. */
static bool outwait(clq_context *context, cl_event event, clq_status *status) {
    waiter *other = malloc(sizeof *other);
    if (!other) {
        context->cl->ReleaseEvent(event);
        return clq_out_of_memory(status);
    }
    *other = (waiter){clq_context_retain(context), event};
    atomic_fetch_add(&waiters, 1);
    clq_errand *errand = clq_errand_start(wait_and_leave, other);
    if (!errand) {
        wait_and_leave(other);
        return true;
    }
    bool ok = true;
    while (ok && !clq_errand_await(errand, MILLISECONDS_BETWEEN_ASKING)) ok = clq_may_go_on(status);
    clq_errand_release(errand);
    return ok;
}

bool clq_outwait_event(clq_context *context, cl_event event, clq_status *status) {
    if (!clq_wait_is_long(context, 0, status) || clq_event_is_over(context->cl, event)) return true;
    return CLQ_CALL(status, context->cl, RetainEvent, event) && outwait(context, event, status);
}

bool clq_outwait_queue(clq_queue *queue, int64_t more, clq_status *status) {
    if (!clq_wait_is_long(queue->context, more, status)) return true;
    cl_event so_far;
    return clq_queue_mark(queue, &so_far, status) && outwait(queue->context, so_far, status);
}
