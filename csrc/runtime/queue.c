#include "runtime/queue.h"

#include <stdlib.h>

#include "runtime/drivers.h"
#include "runtime/waiting.h"

struct clq_flight {
    clq_flight *next;
    clq_marker over;
    int64_t duration;
    int64_t own_work; /* that it follows */
    int count;
    clq_use uses[];
};

static bool is_further(const clq_queue *queue) { return queue != &queue->context->queue; }

clq_queue *clq_queue_create(clq_context *context, bool profiling, clq_status *status) {
    if (!clq_context_usable(context, status)) return NULL;
    clq_queue *queue = calloc(1, sizeof *queue);
    if (!queue) {
        (void)clq_out_of_memory(status);
        return NULL;
    }
    const bool opened = clq_queue_open(queue, clq_context_retain(context), profiling, status);
    clq_lock(&context->further.lock);
    queue->next = context->further.first;
    context->further.first = queue;
    clq_unlock(&context->further.lock);
    if (opened) return queue;
    clq_queue_destroy(queue);
    return NULL;
}

/* These two are called with the further queues locked. */

static void land_oldest(clq_queue *queue) {
    clq_flight *flight = queue->oldest;
    queue->oldest = flight->next;
    CLQ_LAUNCHER(&queue->context->link, release_marker, flight->over);
    for (int i = 0; i < flight->count; i++) clq_buffer_release(flight->uses[i].buffer);
    atomic_fetch_sub(&queue->context->further.flights, 1);
    atomic_fetch_sub(&queue->context->further.duration, flight->duration);
    clq_own_work_is_over(queue->context, flight->own_work);
    free(flight);
}

static void land_finished(clq_queue *queue) {
    while (queue->oldest && clq_command_is_over(queue->context, queue->oldest->over)) {
        land_oldest(queue);
    }
}

void clq_queue_destroy(clq_queue *queue) {
    if (!queue || clq_drivers_are_given_up()) return;
    clq_context *context = queue->context;
    clq_queue_settle(queue);
    clq_lock(&context->further.lock);
    land_finished(queue); /* which sees a run that was aborted */
    while (queue->oldest) land_oldest(queue);
    clq_queue **link = &context->further.first;
    while (*link != queue) link = &(*link)->next;
    *link = queue->next;
    clq_unlock(&context->further.lock);
    clq_queue_close(queue);
    free(queue);
    clq_context_release(context);
}

bool clq_queue_finish(clq_queue *queue, clq_status *status) {
    clq_context *context = queue->context;
    const int64_t so_far = clq_own_work_so_far(context);
    if (!clq_drivers_usable(status) || !clq_outwait_queue(queue, 0, status) ||
        !CLQ_WAIT(status, context, finish, queue->stream)) {
        return false;
    }
    if (!is_further(queue)) clq_own_work_is_over(context, so_far);
    if (atomic_load(&context->further.flights) == 0) return true;
    clq_lock(&context->further.lock);
    for (clq_queue *each = context->further.first; each; each = each->next) land_finished(each);
    clq_unlock(&context->further.lock);
    return clq_context_usable(context, status);
}

static bool conflicts(const clq_flight *flight, const clq_use *uses, int count) {
    for (int i = 0; i < count; i++) {
        for (const clq_use *held = flight->uses; held < flight->uses + flight->count; held++) {
            if (held->buffer == uses[i].buffer && (held->written || uses[i].written)) return true;
        }
    }
    return !uses;
}

static bool await_marker(const clq_queue *queue, clq_marker marker, clq_status *status) {
    return CLQ_LAUNCHER(&queue->context->link, follow, queue->stream, marker, status);
}

bool clq_await_own_queue(const clq_queue *queue, clq_status *status) {
    clq_marker so_far;
    if (!clq_queue_mark(&queue->context->queue, &so_far, status)) return false;
    const bool ok = await_marker(queue, so_far, status);
    CLQ_LAUNCHER(&queue->context->link, release_marker, so_far);
    return ok;
}

static bool await_conflicts(clq_queue *queue, const clq_use *uses, int count, clq_status *status) {
    clq_further_queues *further = &queue->context->further;
    if (is_further(queue) && !clq_await_own_queue(queue, status)) return false;
    if (atomic_load(&further->flights) == 0) return true;
    bool ok = true;
    clq_lock(&further->lock);
    for (clq_queue *other = further->first; ok && other; other = other->next) {
        land_finished(other);
        const clq_flight *latest = NULL;
        for (const clq_flight *each = other->oldest; each && other != queue; each = each->next) {
            if (conflicts(each, uses, count)) latest = each;
        }
        ok = !latest || await_marker(queue, latest->over, status);
    }
    clq_unlock(&further->lock);
    return ok;
}

/* The check comes last, since a lost context forgets runs that may not be over. */
bool clq_queue_await(clq_queue *queue, const clq_use *uses, int count, clq_status *status) {
    return await_conflicts(queue, uses, count, status) &&
           clq_context_usable(queue->context, status);
}

bool clq_queue_submit(clq_queue *queue, const clq_use *uses, int count, int64_t duration,
                      clq_status *status) {
    clq_context *context = queue->context;
    if (!is_further(queue)) {
        atomic_fetch_add(&context->submitted, duration);
        return CLQ_LAUNCHER(&context->link, flush, queue->stream, status);
    }
    clq_flight *flight = calloc(1, sizeof *flight + (size_t)count * sizeof *uses);
    clq_lock(&context->further.lock);
    const bool ok =
        flight ? clq_queue_mark(queue, &flight->over, status) : clq_out_of_memory(status);
    if (ok) {
        for (flight->count = 0; flight->count < count; flight->count++) {
            flight->uses[flight->count] = uses[flight->count];
            clq_buffer_retain(uses[flight->count].buffer);
        }
        flight->duration = duration;
        flight->own_work = clq_own_work_so_far(context);
        atomic_fetch_add(&context->further.duration, duration);
        *(queue->oldest ? &queue->newest->next : &queue->oldest) = flight;
        queue->newest = flight;
        atomic_fetch_add(&context->further.flights, 1);
    }
    clq_unlock(&context->further.lock);
    if (!ok) {
        /* Nothing records that the buffers are in use. */
        if (!clq_queue_settle(queue)) (void)clq_context_usable(context, status);
        free(flight);
    }
    return ok;
}

bool clq_context_finish(clq_context *context, clq_status *status) {
    if (!clq_drivers_usable(status)) return false;
    if (clq_queue_await(&context->queue, NULL, 0, status) &&
        clq_queue_finish(&context->queue, status)) {
        return true;
    }
    if (status->code == CLQ_INTERRUPTED) return false;
    clq_context_settle(context);
    (void)clq_context_usable(context, status);
    return false;
}
