#include "plan/workspace.h"

#include "plan/parts.h"
#include "plan/placement.h"

enum { WHOLE_TILES = 256, MOST_PARTS = 1024 };

typedef struct {
    clq_plan *plan;
    const clq_operator *op;
    const clq_arguments *arguments;
    const clq_tensor *results;
    int result_count;
    int first_slot, first_step;
    int64_t last_old_serial;
    int axis; /* the outermost that is longer than 1, so that each part is dense */
} whole_call;

static int64_t length_of(const whole_call *call) { return call->results[0].shape.size[call->axis]; }

static bool plan_operator(const whole_call *call, clq_arguments *arguments,
                          const clq_tensor *results) {
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        if (!clq_place_form(call->plan, &arguments->operands[i], call->op->operands[i].form))
            return false;
    }
    return call->op->plan(call->plan, arguments, results);
}

static bool plan_whole(const whole_call *call) {
    clq_arguments arguments = *call->arguments;
    return plan_operator(call, &arguments, call->results);
}

/* False if the operator cannot compute this part alone. */
static bool cut(const whole_call *call, int64_t start, int64_t stop, clq_arguments *arguments,
                clq_tensor *results) {
    clq_window wanted = clq_whole_window(&call->results[0].shape);
    wanted.start[call->axis] = start;
    wanted.stop[call->axis] = clq_min(stop, length_of(call));
    *arguments = *call->arguments;
    for (int i = 0; i < call->result_count; i++) results[i] = call->results[i];
    const clq_window computed =
        clq_cut_part(call->op, arguments, results, call->result_count, &wanted);
    return clq_window_equal(&wanted, &computed);
}

static bool can_cut(const whole_call *call, int64_t part_length) {
    clq_arguments arguments;
    clq_tensor results[CLQ_MAX_RESULTS];
    bool ok = true;
    for (int64_t start = 0; ok && start < length_of(call); start += part_length)
        ok = cut(call, start, start + part_length, &arguments, results);
    return ok;
}

static bool plan_part(clq_plan *plan, const void *call, int64_t start, int64_t stop) {
    (void)plan;
    clq_arguments arguments;
    clq_tensor results[CLQ_MAX_RESULTS];
    (void)cut(call, start, stop, &arguments, results);
    return plan_operator(call, &arguments, results);
}

/* Every part's guard must come before the first write of a result, so the parts write drafts. */
static bool plan_all_parts(const whole_call *call, int64_t part_length, bool guarded) {
    clq_plan *plan = call->plan;
    if (!guarded) return clq_plan_parts(plan, length_of(call), part_length, plan_part, call);
    clq_tensor drafts[CLQ_MAX_RESULTS];
    for (int i = 0; i < call->result_count; i++) {
        drafts[i] = clq_tensor_of(call->results[i].dtype, &call->results[i].shape);
        if (!clq_plan_allocate(plan, &drafts[i])) return false;
    }
    whole_call drafting = *call;
    drafting.results = drafts;
    bool ok = clq_plan_parts(plan, length_of(call), part_length, plan_part, &drafting);
    for (int i = 0; ok && i < call->result_count; i++)
        ok = clq_plan_copy_bytes(plan, &drafts[i], &call->results[i]);
    return ok;
}

static int64_t workspace_of(const whole_call *call) {
    int64_t bytes = 0;
    for (int slot = call->first_slot; slot < call->plan->slot_count; slot++) {
        if (call->plan->slots[slot].written) bytes += call->plan->slots[slot].buffer->size;
    }
    return bytes;
}

/* Drivers give a buffer memory at its first use, so a new one that is dropped has cost none. */
static void undo(const whole_call *call) {
    clq_plan *plan = call->plan;
    while (plan->slot_count > call->first_slot) {
        clq_buffer *buffer = plan->slots[--plan->slot_count].buffer;
        if (buffer->serial > call->last_old_serial) buffer->pooled = false;
        clq_buffer_release(buffer);
    }
    plan->step_count = call->first_step;
}

static bool may_be_cut(const whole_call *call) {
    return call->op->narrow && call->op->operands[0].form != CLQ_INITIAL &&
           call->axis < call->results[0].shape.ndim && clq_count(&call->results[0]) > 0 &&
           clq_is_dense(&call->results[0]);
}

static int64_t part_length_for(const whole_call *call, int64_t count) {
    const int64_t length = clq_max(length_of(call) / count, 1);
    return length > WHOLE_TILES ? length - length % WHOLE_TILES : length;
}

/* After a failure to plan the whole. If the device had no room for it, tries ever smaller parts. */
static bool plan_parts_that_fit(const whole_call *call) {
    clq_plan *plan = call->plan;
    if (!plan->status->lacks_room) return false;
    for (int64_t count = 2; count <= clq_min(length_of(call), MOST_PARTS); count *= 2) {
        const int64_t part_length = part_length_for(call, count);
        if (!can_cut(call, part_length)) continue;
        undo(call);
        clq_status_clear(plan->status);
        if (!plan_part(plan, call, 0, part_length)) {
            if (plan->status->lacks_room) continue;
            return false;
        }
        const bool guarded = clq_plan_has_guard(plan, call->first_step);
        undo(call);
        return plan_all_parts(call, part_length, guarded);
    }
    return false;
}

bool clq_plan_within_limit(clq_plan *plan, const clq_operator *op, const clq_arguments *arguments,
                           const clq_tensor *results, int result_count) {
    whole_call call = {.plan = plan,
                       .op = op,
                       .arguments = arguments,
                       .results = results,
                       .result_count = result_count,
                       .first_slot = plan->slot_count,
                       .first_step = plan->step_count,
                       .last_old_serial = plan->context->pool.last_serial};
    while (call.axis < results[0].shape.ndim && length_of(&call) == 1) call.axis++;
    if (!plan_whole(&call)) return may_be_cut(&call) && plan_parts_that_fit(&call);
    const int64_t whole = workspace_of(&call), limit = plan->context->workspace_limit;
    if (whole <= limit || !may_be_cut(&call)) return true;

    /* Half of the result shows what grows with it. The rest, such as a packed copy of the weights,
     * is made again for each part, so a part's share is no smaller than that. */
    const int64_t half = part_length_for(&call, 2);
    const bool guarded = clq_plan_has_guard(plan, call.first_step);
    if (!can_cut(&call, half)) return true;
    undo(&call);
    if (!plan_part(plan, &call, 0, half)) return false;
    const double left_out = 1 - (double)half / (double)length_of(&call);
    const int64_t growing = (int64_t)((double)(whole - workspace_of(&call)) / left_out);
    const int64_t count = clq_divide_up(clq_max(growing, 1), clq_max(limit, whole - growing));
    const int64_t part_length = part_length_for(&call, count);
    undo(&call);
    if (count == 1 || !can_cut(&call, part_length)) return plan_whole(&call);
    return plan_all_parts(&call, part_length, guarded);
}
