#include "runtime/waiting.h"

#include <stdlib.h>

enum { LONG_NANOSECONDS = 20 * 1000 * 1000, MILLISECONDS_BETWEEN_ASKING = 50 };

typedef struct {
    clq_context *context;
    clq_marker marker;
} waiter;

static atomic_int waiters;

bool clq_has_waiters(void) { return atomic_load(&waiters) > 0; }

void clq_context_settle(clq_context *context) {
    clq_lock(&context->further.lock);
    for (clq_queue *each = context->further.first; each; each = each->next) clq_queue_settle(each);
    clq_unlock(&context->further.lock);
    clq_queue_settle(&context->queue);
}

bool clq_wait_ok(clq_context *context, clq_progress progress, clq_status *status) {
    const bool waited = progress == CLQ_OVER;
    if (progress == CLQ_ABORTED) clq_context_lose(context);
    if (!waited) clq_context_settle(context);
    return clq_context_usable(context, status) && waited;
}

void clq_recall_host_memory(clq_context *context, clq_status *status) {
    if (status->code == CLQ_INTERRUPTED || clq_queue_settle(&context->queue)) return;
    status->strands_work = true;
    (void)clq_context_usable(context, status);
}

bool clq_command_poll(clq_context *context, clq_marker command, bool *over, clq_status *status) {
    const clq_progress progress = CLQ_LAUNCHER(&context->link, poll, command, status);
    *over = progress == CLQ_OVER || progress == CLQ_ABORTED;
    if (progress == CLQ_ABORTED) clq_context_lose(context);
    return progress != CLQ_UNKNOWN;
}

bool clq_command_is_over(clq_context *context, clq_marker command) {
    bool over;
    clq_status ignored = {0};
    clq_command_poll(context, command, &over, &ignored);
    return over;
}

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

/* A marker that another queue waits for must have been flushed. */
bool clq_queue_mark(const clq_queue *queue, clq_marker *marker, clq_status *status) {
    clq_link *link = &queue->context->link;
    if (!CLQ_LAUNCHER(link, mark, queue->stream, marker, status)) return false;
    if (CLQ_LAUNCHER(link, flush, queue->stream, status)) return true;
    CLQ_LAUNCHER(link, release_marker, *marker);
    return false;
}

bool clq_wait_is_long(const clq_context *context, int64_t more, const clq_status *status) {
    return status->interrupts && clq_queues_backlog(context) + more >= LONG_NANOSECONDS;
}

/* The caller's own wait, which follows unless it gave up, reports any fault. */
static void wait_and_leave(void *argument) {
    waiter *own = argument;
    clq_status ignored = {0};
    (void)CLQ_WAIT(&ignored, own->context, wait, own->marker);
    CLQ_LAUNCHER(&own->context->link, release_marker, own->marker);
    clq_context_release(own->context);
    free(own);
    atomic_fetch_sub(&waiters, 1);
}

/* Takes over the marker. */
static bool outwait(clq_context *context, clq_marker marker, clq_status *status) {
    waiter *other = malloc(sizeof *other);
    if (!other) {
        CLQ_LAUNCHER(&context->link, release_marker, marker);
        return clq_out_of_memory(status);
    }
    *other = (waiter){clq_context_retain(context), marker};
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

bool clq_outwait_marker(clq_context *context, clq_marker marker, clq_status *status) {
    if (!clq_wait_is_long(context, 0, status) || clq_command_is_over(context, marker)) return true;
    return CLQ_LAUNCHER(&context->link, retain_marker, marker, status) &&
           outwait(context, marker, status);
}

bool clq_outwait_queue(clq_queue *queue, int64_t more, clq_status *status) {
    if (!clq_wait_is_long(queue->context, more, status)) return true;
    clq_marker so_far;
    return clq_queue_mark(queue, &so_far, status) && outwait(queue->context, so_far, status);
}
