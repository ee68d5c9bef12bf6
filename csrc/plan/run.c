#include "plan/run.h"

#include <string.h>

#include "runtime/transfer.h"
#include "runtime/waiting.h"

/* Beyond this least duration, the time that a driver takes to wake is lost in the work's. */
enum { SHORT_NANOSECONDS = 5 * 1000 * 1000 };

static int64_t shift_of(const clq_plan *plan, int64_t slot) {
    return plan->shifts ? plan->shifts[slot] : 0;
}

static void bind_argument(const clq_plan *plan, const clq_queue *queue,
                          const clq_kernel_arguments *arguments, int i, int64_t *value) {
    memcpy(value, arguments->value[i], sizeof arguments->value[i]);
    if (arguments->offset_unit[i]) {
        const int64_t shift = shift_of(plan, arguments->value[i - 1][0]);
        if (shift) value[0] += shift / arguments->offset_unit[i];
    } else if (arguments->buffers >> i & 1U) {
        const clq_buffer *buffer = plan->slots[value[0]].buffer;
        value[0] = (intptr_t)buffer->memory;
        value[1] = buffer->serial;
    } else if (i + 1 == arguments->work_counter_place) {
        value[0] = (intptr_t)queue->work_counter;
        value[1] = queue->counter_serial;
    }
}

static bool enqueue_launch(const clq_plan *plan, const clq_queue *queue, const clq_step *step,
                           clq_marker *command, clq_status *status) {
    const clq_kernel_arguments *arguments = &step->launch.arguments;
    clq_dispatch dispatch; /* most of its values stay unused, so they are not cleared */
    dispatch.kernel = step->launch.program->kernel;
    dispatch.global_size = step->launch.global_size;
    dispatch.local_size = step->launch.local_size;
    dispatch.batch_modifier = plan->hints.batch_modifier;
    dispatch.is_short = plan->duration > 0 && plan->duration < SHORT_NANOSECONDS;
    dispatch.count = arguments->count;
    dispatch.buffers = arguments->buffers | (uint64_t)1 << arguments->work_counter_place >> 1;
    dispatch.sizes = arguments->size;
    for (int i = 0; i < arguments->count; i++)
        bind_argument(plan, queue, arguments, i, dispatch.values[i]);
    return CLQ_LAUNCHER(&plan->context->link, launch, queue->stream, &dispatch, command, status);
}

static clq_range range_of(const clq_plan *plan, int slot, int64_t offset, int64_t size) {
    return (clq_range){plan->slots[slot].buffer->memory, offset + shift_of(plan, slot), size};
}

static bool enqueue_copy(const clq_plan *plan, const clq_queue *queue, const clq_step *step,
                         clq_marker *command, clq_status *status) {
    const clq_range from = range_of(plan, step->copy.from, step->copy.from_offset, step->copy.size);
    const clq_range to = range_of(plan, step->copy.to, step->copy.to_offset, step->copy.size);
    return CLQ_LAUNCHER(&plan->context->link, copy, queue->stream, from, to, command, status);
}

static bool run_guard(const clq_plan *plan, clq_queue *queue, const clq_step *step,
                      clq_status *status) {
    bool raised = false;
    if (!clq_outwait_queue(queue, plan->duration, status) ||
        !clq_read_flag(queue, plan->slots[step->guard.flag].buffer, &raised, status)) {
        return false;
    }
    return !raised || clq_fail(status, step->guard.code, "%s", step->guard.message);
}

static bool try_step(const clq_plan *plan, clq_queue *queue, const clq_step *step,
                     clq_marker *command, clq_status *status) {
    if (step->kind == CLQ_GUARD_STEP) return run_guard(plan, queue, step, status);
    if (step->kind == CLQ_REPLAY_STEP)
        return CLQ_LAUNCHER(&plan->context->link, replay, queue->stream, step->replay, status);
    return (step->kind == CLQ_LAUNCH_STEP ? enqueue_launch : enqueue_copy)(plan, queue, step,
                                                                           command, status);
}

static bool run_step(const clq_plan *plan, clq_queue *queue, const clq_step *step, clq_event *event,
                     clq_status *status) {
    clq_marker command = NULL;
    clq_marker *place = event ? &command : NULL;
    const bool ok =
        try_step(plan, queue, step, place, status) ||
        (clq_pool_make_room(plan->context, status) && try_step(plan, queue, step, place, status)) ||
        clq_pool_tell_sizes(plan->context, clq_plan_bytes(plan), status);
    if (event && command) clq_event_add(event, plan->context, command);
    return ok;
}

/* Steps [first, end), among which there is no guard. */
static bool enqueue_steps(const clq_plan *plan, clq_queue *queue, int first, int end,
                          clq_event *event, clq_status *status) {
    const int64_t duration = end == plan->step_count ? plan->duration : 0;
    clq_lock(&plan->context->enqueue_lock);
    bool ok = first == end || clq_queue_await(queue, plan->slots, plan->slot_count, status);
    for (int i = first; ok && i < end; i++) {
        const bool is_marked = i == first || i == end - 1;
        ok = run_step(plan, queue, &plan->steps[i], is_marked ? event : NULL, status);
    }
    if (ok) {
        ok = clq_queue_submit(queue, plan->slots, plan->slot_count, duration, status);
    } else {
        clq_status later_fault = {0};
        (void)clq_queue_submit(queue, plan->slots, plan->slot_count, plan->duration, &later_fault);
    }
    clq_unlock(&plan->context->enqueue_lock);
    return ok;
}

static bool run_on_foreign_queue(const clq_plan *plan, clq_queue *queue, clq_status *status) {
    bool ok = clq_context_usable(plan->context, status);
    for (int i = 0; ok && i < plan->step_count; i++)
        ok = run_step(plan, queue, &plan->steps[i], NULL, status);
    return ok;
}

bool clq_plan_run(const clq_plan *plan, clq_queue *queue, clq_event *event, clq_status *status) {
    if (!queue) queue = &plan->context->queue;
    if (queue->context != plan->context) {
        return clq_fail(
            status, CLQ_VALUE_ERROR,
            "queue belongs to another context than the plan. Make it with clq.Queue(plan.context)");
    }
    if (queue->is_foreign) return run_on_foreign_queue(plan, queue, status);
    int first = 0;
    for (int i = 0; i < plan->step_count; i++) {
        if (plan->steps[i].kind != CLQ_GUARD_STEP) continue;
        if (!enqueue_steps(plan, queue, first, i, event, status)) return false;
        if (!run_step(plan, queue, &plan->steps[i], event, status)) {
            /* An interrupted wait leaves the work running, and the next wait must know of it. */
            clq_status later_fault = {0};
            (void)enqueue_steps(plan, queue, plan->step_count, plan->step_count, NULL,
                                &later_fault);
            return false;
        }
        first = i + 1;
    }
    return enqueue_steps(plan, queue, first, plan->step_count, event, status);
}
