#include "plan/oversized.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/host_copy.h"
#include "plan/copy.h"
#include "plan/parts.h"
#include "runtime/drivers.h"

/* If there is no room for this much, parts would be too slow to help. */
enum { SMALLEST_PART = 4 << 20, ROUND_CUT = 64 };

typedef struct {
    clq_context *context;
    clq_call *whole;
    clq_tensor targets[CLQ_MAX_RESULTS]; /* the results' places, or drafts of them */
    bool is_drafting, needs_draft;
    clq_call part;
} cutting;

/* A broadcast element travels once. */
static int64_t host_bytes_of(const clq_tensor *tensor) {
    int64_t bytes = tensor->host ? clq_item_size(tensor) : 0;
    for (int axis = 0; axis < tensor->shape.ndim; axis++) {
        if (tensor->stride[axis] != 0) bytes = clq_times(bytes, tensor->shape.size[axis]);
    }
    return bytes;
}

typedef struct {
    int64_t total, largest;
} load;

static load load_of(const clq_call *call) {
    load sum = {0, 0};
    for (int i = 0; i < CLQ_MAX_OPERANDS + call->result_count; i++) {
        const int64_t bytes =
            host_bytes_of(i < CLQ_MAX_OPERANDS ? &call->arguments.operands[i]
                                               : &call->results[i - CLQ_MAX_OPERANDS]);
        sum = (load){clq_min(sum.total + bytes, CLQ_TOO_LARGE), clq_max(sum.largest, bytes)};
    }
    return sum;
}

static bool is_worth_cutting(const clq_call *call, const clq_context *context) {
    return call->op->narrow &&
           load_of(call).total > clq_min(SMALLEST_PART, context->device.max_buffer / 8) &&
           clq_count(&call->results[0]) > 0;
}

bool clq_call_may_be_oversized(const clq_call *call, const clq_context *context) {
    const clq_device *device = &context->device;
    return is_worth_cutting(call, context) &&
           load_of(call).total >
               clq_min(device->max_buffer, device->memory - context->pool.held) / 8;
}

static bool is_whole(const clq_window *window) {
    const clq_window whole = clq_whole_window(&window->whole);
    return clq_window_equal(window, &whole);
}

/* Makes `part` the call for a window, and gives the window that it computes, which may be more. */
static clq_window cut(cutting *job, const clq_window *wanted) {
    clq_call *part = &job->part;
    *part = *job->whole;
    memset((void *)part->drafts, 0, sizeof part->drafts);
    for (int i = 0; i < part->result_count; i++) part->results[i] = job->targets[i];
    if (is_whole(wanted)) return *wanted;
    return clq_cut_part(part->op, &part->arguments, part->results, part->result_count, wanted);
}

static bool is_cut_exactly(cutting *job, const clq_window *wanted) {
    const clq_window computed = cut(job, wanted);
    return clq_window_equal(wanted, &computed);
}

/* False if the operator cannot compute two parts of this axis apart. */
static bool halve_axis(cutting *job, const clq_window *window, int axis, clq_window *halves) {
    const int64_t half = (window->stop[axis] - window->start[axis]) / 2;
    if (half == 0) return false;
    halves[0] = halves[1] = *window;
    halves[0].stop[axis] =
        window->start[axis] + (half < ROUND_CUT ? half : half - half % ROUND_CUT);
    halves[0].stop[axis] = halves[1].start[axis] = cut(job, &halves[0]).stop[axis];
    return halves[1].start[axis] < window->stop[axis] && is_cut_exactly(job, &halves[1]) &&
           is_cut_exactly(job, &halves[0]);
}

/* Outer axes leave the parts dense, so an inner one must do clearly better. */
static bool halve(cutting *job, const clq_window *window, clq_window *halves) {
    int best = -1;
    int64_t least = INT64_MAX;
    for (int axis = 0; axis < window->whole.ndim; axis++) {
        if (!halve_axis(job, window, axis, halves)) continue;
        const int64_t bytes = load_of(&job->part).total;
        if (bytes >= least - least / 4) continue;
        best = axis;
        least = bytes;
    }
    return best >= 0 && halve_axis(job, window, best, halves);
}

/* Waiting for each part keeps one at a time on the device. */
static bool run_part(cutting *job, bool is_all, bool *may_retry, clq_status *status) {
    clq_call *part = &job->part;
    bool ok = clq_call_prepare(part, job->context, status);
    job->needs_draft = ok && !is_all && !job->is_drafting && clq_is_given(&part->out[0]) &&
                       clq_plan_has_guard(&part->plan, 0);
    *may_retry = !ok || job->is_drafting || !clq_call_overwrites_an_operand(job->whole);
    ok = ok && !job->needs_draft && clq_call_run(part, NULL, NULL, status) &&
         (is_all || (clq_queue_finish(&job->context->queue, status) && clq_may_go_on(status)));
    clq_call_release(part);
    return ok;
}

// NOLINTNEXTLINE(misc-no-recursion): each level halves the window
static bool run_window(cutting *job, const clq_window *window, clq_status *status) {
    (void)cut(job, window);
    const bool may_halve = is_worth_cutting(&job->part, job->context);
    const bool may_fit = load_of(&job->part).largest <= job->context->device.max_buffer;
    bool may_retry = true;
    if (may_fit && run_part(job, is_whole(window), &may_retry, status)) return true;
    if (may_fit && !(may_halve && may_retry && status->lacks_room)) return false;
    clq_window halves[2];
    if (!halve(job, window, halves)) {
        (void)cut(job, window);
        return !may_fit &&
               run_part(job, is_whole(window), &may_retry, status); /* it says why not */
    }
    clq_status_clear(status);
    job->needs_draft = !job->is_drafting && !clq_call_is_parallelisable(job->whole);
    return !job->needs_draft && run_window(job, &halves[0], status) &&
           run_window(job, &halves[1], status);
}

static bool run_parts(cutting *job, clq_status *status) {
    const clq_window all = clq_whole_window(&job->targets[0].shape);
    return run_window(job, &all, status);
}

/* A later part may read what an earlier one writes, or may fail and so must leave `out` alone. */
static bool run_by_drafts(cutting *job, clq_plan *plan, clq_status *status) {
    const clq_tensor *results = job->whole->results;
    const int count = job->whole->result_count;
    bool ok = job->is_drafting = true;
    for (int i = 0; i < count; i++) {
        clq_tensor *draft = &job->targets[i];
        *draft = clq_tensor_of(results[i].dtype, &results[i].shape);
        if (ok && results[i].host) {
            draft->host = job->whole->drafts[i] = malloc((size_t)clq_byte_count(draft));
            ok = draft->host || clq_out_of_memory(status);
        } else if (ok) {
            ok = clq_plan_allocate(plan, draft) && clq_plan_copy(plan, draft, &results[i]);
        }
    }
    ok = ok && run_parts(job, status) && clq_plan_run(plan, NULL, NULL, status);
    for (int i = 0; ok && i < count; i++) {
        char *draft = job->targets[i].host;
        if (draft) clq_host_copy(CLQ_SCATTER, &results[i], 0, clq_count(&results[i]), draft);
    }
    return ok;
}

bool clq_call_run_once(clq_call *call, clq_context *context, clq_status *status) {
    if (!is_worth_cutting(call, context)) {
        return clq_call_prepare(call, context, status) && clq_call_run(call, NULL, NULL, status);
    }
    if (!clq_drivers_usable(status)) return false;
    cutting job = {.context = context, .whole = call};
    clq_plan plan = clq_plan_begin(context, status);
    bool ok = true;
    for (int i = 0; ok && i < call->result_count; i++) {
        assert(i < CLQ_MAX_RESULTS);
        clq_tensor *result = &call->results[i];
        if (result->buffer) ok = clq_plan_hold(&plan, clq_buffer_retain(result->buffer), true);
        if (!result->buffer && !result->host) ok = clq_plan_allocate(&plan, result);
        job.targets[i] = call->placed[i].destination = *result;
    }
    ok = ok && (run_parts(&job, status) || (job.needs_draft && run_by_drafts(&job, &plan, status)));
    call->plan = plan;
    return ok;
}
