#include "plan/unbound.h"

#include <stdlib.h>
#include <string.h>

#include "plan/steps.h"
#include "runtime/drivers.h"
#include "runtime/waiting.h"

enum { MAX_USES = CLQ_POOL_SLOTS, NOWHERE = -1 };

/* Where one of the plan's buffers comes from in a run. */
typedef struct {
    enum { CONSTANT, POOLED, CALLERS, BORROWED, SENT, EARLIER_USE } kind;
    bool written;
    int index; /* of the place, or of the earlier use */
    int64_t size;
    clq_buffer *constant;
    clq_tensor *host;
} source;

typedef struct {
    int use, place;
    clq_placed_result *placed; /* if it is on the host */
} outcome;

struct clq_replay {
    clq_plan plan; /* it has no uses, and no reference to its context */
    int64_t bytes;
    int result_count;
    outcome results[CLQ_MAX_RESULTS];
    source sources[];
};

typedef struct {
    const clq_location *places;
    int count;
} place_list;

static int place_of(const place_list *list, const clq_buffer *buffer, const char *host) {
    for (int i = 0; (buffer || host) && i < list->count; i++) {
        if (list->places[i].buffer == buffer && list->places[i].host == host) return i;
    }
    return NOWHERE;
}

static void *copy_for(clq_replay *replay, const void *bytes, size_t size) {
    void *copy = malloc(size ? size : 1);
    if (copy && size) memcpy(copy, bytes, size);
    replay->bytes += (int64_t)size;
    return copy;
}

static bool note_host_source(clq_replay *replay, const clq_plan *plan, int use, int place,
                             const clq_tensor *host) {
    source *each = &replay->sources[use];
    each->kind = plan->slots[use].buffer->borrowed ? BORROWED : SENT;
    each->index = place;
    each->host = copy_for(replay, host, sizeof *host);
    return each->host != NULL;
}

static bool note_operands(clq_replay *replay, const clq_call *call, const clq_tensor *operands,
                          const place_list *list) {
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        const clq_tensor *operand = &operands[i];
        const int place = place_of(list, operand->buffer, operand->host);
        if (operand->buffer && place == NOWHERE) return false;
        if (!operand->host) continue;
        if (call->op->operands[i].form == CLQ_INITIAL) {
            /* Unless the work is in place, its values may have been uploaded by no step. */
            if (call->placed[0].computed.buffer->borrowed != operand->host) return false;
        } else if (place != NOWHERE && !(call->arrivals[i] &&
                                         note_host_source(replay, &call->plan,
                                                          call->arrivals[i] - 1, place, operand))) {
            return false;
        }
    }
    return true;
}

static bool note_results(clq_replay *replay, const clq_call *call, const place_list *list) {
    replay->result_count = call->result_count;
    for (int i = 0; i < call->result_count; i++) {
        const clq_placed_result *placed = &call->placed[i];
        const clq_tensor *destination = &placed->destination;
        outcome *result = &replay->results[i];
        result->use = clq_plan_slot_of(&call->plan, placed->finished.buffer);
        result->place = place_of(list, destination->buffer, destination->host);
        if (result->place == NOWHERE && (destination->host || clq_is_given(&call->out[i])))
            return false;
        if (!destination->host) continue;
        result->placed = copy_for(replay, placed, sizeof *placed);
        if (!result->placed ||
            (placed->finished.buffer->borrowed &&
             !note_host_source(replay, &call->plan, result->use, result->place, destination))) {
            return false;
        }
    }
    return true;
}

/* What the plan made for itself is a workspace if steps write it, and otherwise a snapshot. */
static void note_other_sources(clq_replay *replay, const clq_plan *plan, const place_list *list) {
    for (int use = 0; use < plan->slot_count; use++) {
        source *each = &replay->sources[use];
        clq_buffer *buffer = plan->slots[use].buffer;
        each->written = plan->slots[use].written;
        if (each->host) continue;
        each->index = place_of(list, buffer, NULL);
        if (each->index != NOWHERE) {
            each->kind = CALLERS;
        } else if (clq_plan_slot_of(plan, buffer) < use) {
            each->kind = EARLIER_USE;
            each->index = clq_plan_slot_of(plan, buffer);
        } else if (each->written) {
            each->kind = POOLED;
            each->size = buffer->size;
        } else {
            each->kind = CONSTANT;
            each->constant = clq_buffer_retain(buffer);
            replay->bytes += buffer->size;
        }
    }
}

/* Otherwise the call was given a converted copy of it. */
static bool reads_each_host_place(const clq_call *call, const clq_tensor *operands,
                                  const place_list *list) {
    for (const clq_location *place = list->places; place < list->places + list->count; place++) {
        bool found = !place->host;
        for (int i = 0; i < CLQ_MAX_OPERANDS; i++) found |= operands[i].host == place->host;
        for (int i = 0; i < call->result_count; i++) found |= call->results[i].host == place->host;
        if (!found) return false;
    }
    return true;
}

static clq_replay *replay_of(const clq_call *call, const clq_tensor *operands,
                             const place_list *list) {
    const clq_plan *plan = &call->plan;
    if (plan->slot_count > MAX_USES || !reads_each_host_place(call, operands, list)) return NULL;
    const size_t size = sizeof(clq_replay) + (size_t)plan->slot_count * sizeof(source);
    clq_replay *replay = calloc(1, size);
    if (!replay) return NULL;
    replay->bytes = (int64_t)size;
    replay->plan = (clq_plan){
        .context = plan->context,
        .steps = copy_for(replay, plan->steps, (size_t)plan->step_count * sizeof *plan->steps),
        .step_count = plan->step_count,
        .slot_count = plan->slot_count,
        .duration = plan->duration,
    };
    if (!replay->plan.steps || !note_operands(replay, call, operands, list) ||
        !note_results(replay, call, list)) {
        clq_replay_destroy(replay);
        return NULL;
    }
    note_other_sources(replay, plan, list);
    return replay;
}

bool clq_call_record(clq_call *call, clq_context *context, const clq_location *places, int count,
                     clq_replay **replay, clq_status *status) {
    const place_list list = {places, count};
    const clq_arguments given = call->arguments;
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        if (place_of(&list, NULL, given.operands[i].host) == NOWHERE)
            call->never_borrowed |= 1U << i;
    }
    *replay = NULL;
    if (!clq_call_prepare(call, context, status)) return false;
    /* A variant that was set aside for want of memory is tried again by the next call. */
    if (!status->warning[0]) *replay = replay_of(call, given.operands, &list);
    return true;
}

static clq_buffer *from_host(clq_context *context, const source *from, char *host,
                             clq_status *status) {
    clq_plan transfer = clq_plan_begin(context, status);
    clq_tensor tensor = *from->host;
    tensor.host = host;
    const bool ok = from->kind == SENT ? clq_place_sent(&transfer, &tensor)
                                       : clq_place_borrowed(&transfer, &tensor, from->written);
    clq_buffer *buffer = ok ? clq_buffer_retain(tensor.buffer) : NULL;
    clq_plan_release(&transfer);
    return buffer;
}

static clq_buffer *acquire(const clq_plan *plan, const source *from, const clq_location *places,
                           clq_status *status) {
    switch (from->kind) {
    case CONSTANT: return clq_buffer_retain(from->constant);
    case POOLED: return clq_buffer_allocate(plan->context, from->size, status);
    case CALLERS: return clq_buffer_retain(places[from->index].buffer);
    case EARLIER_USE: return clq_buffer_retain(plan->slots[from->index].buffer);
    default: return from_host(plan->context, from, places[from->index].host, status);
    }
}

static bool deliver(const clq_plan *plan, const outcome *result, const clq_location *places,
                    clq_status *status) {
    if (!result->placed) return true;
    clq_placed_result placed = *result->placed;
    placed.finished.buffer = plan->slots[result->use].buffer;
    placed.destination.host = places[result->place].host;
    return clq_deliver_result(&placed, status);
}

bool clq_replay_run(const clq_replay *replay, const clq_location *places, clq_buffer **made,
                    clq_status *status) {
    if (!clq_drivers_usable(status)) return false;
    clq_use uses[MAX_USES];
    clq_plan plan = replay->plan;
    plan.slots = uses;
    int held = 0;
    for (; held < plan.slot_count; held++) {
        const source *from = &replay->sources[held];
        uses[held] = (clq_use){acquire(&plan, from, places, status), from->written};
        if (!uses[held].buffer) break;
    }
    clq_queue *queue = &plan.context->queue;
    bool ok = held == plan.slot_count && clq_plan_run(&plan, queue, NULL, status);
    for (int i = 0; ok && i < replay->result_count; i++) {
        ok = deliver(&plan, &replay->results[i], places, status);
    }
    if (!ok && held == plan.slot_count && replay->results[0].placed)
        clq_recall_host_memory(plan.context, status);
    for (int i = 0; ok && i < replay->result_count; i++) {
        const outcome *result = &replay->results[i];
        made[i] = result->place == NOWHERE ? clq_buffer_retain(uses[result->use].buffer) : NULL;
    }
    /* Last first, so that the pool hands each workspace back to the same use in the next run. */
    while (held > 0) clq_buffer_release(uses[--held].buffer);
    return ok;
}

int64_t clq_replay_bytes(const clq_replay *replay) { return replay->bytes; }

void clq_replay_destroy(clq_replay *replay) {
    if (!replay) return;
    for (int use = 0; use < replay->plan.slot_count; use++) {
        clq_buffer_release(replay->sources[use].constant);
        free(replay->sources[use].host);
    }
    for (int i = 0; i < CLQ_MAX_RESULTS; i++) free(replay->results[i].placed);
    free(replay->plan.steps);
    free(replay);
}
