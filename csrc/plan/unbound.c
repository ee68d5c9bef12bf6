#include "plan/unbound.h"

#include <stdlib.h>
#include <string.h>

#include "plan/replay.h"
#include "runtime/cuda_launcher.h"
#include "runtime/drivers.h"
#include "runtime/foreign_stream.h"
#include "runtime/waiting.h"

enum { MAX_SLOTS = CLQ_POOL_SLOTS, NOWHERE = -1 };

/* Where a slot's memory comes from. */
typedef struct {
    enum { KEPT, POOLED, CALLERS, BORROWED, SENT, PORT } kind;
    bool written;
    int alignment; /* that a port needs */
    int location;
    int64_t offset; /* that the location had when the steps were planned */
    int64_t size;
    clq_buffer *kept;
    clq_tensor *host;
} source;

typedef struct {
    int slot, location;
    clq_placed_result *placed; /* if it is on the host */
} outcome;

struct clq_unbound_plan {
    clq_plan plan; /* it has no slots, and no reference to its context */
    int64_t bytes;
    atomic_bool was_captured; /* by a graph, which may read its constants at any later time */
    int result_count;
    outcome *results;
    source sources[];
};

static int location_of(const clq_locations *locations, const clq_buffer *buffer, const char *host) {
    for (int i = 0; (buffer || host) && i < locations->count; i++) {
        if (locations->each[i].buffer == buffer && locations->each[i].host == host) return i;
    }
    return NOWHERE;
}

static void *copy_for(clq_unbound_plan *unbound, const void *bytes, size_t size) {
    void *copy = malloc(size ? size : 1);
    if (copy && size) memcpy(copy, bytes, size);
    unbound->bytes += (int64_t)size;
    return copy;
}

static bool note_host_source(clq_unbound_plan *unbound, const clq_plan *plan, int slot,
                             int location, const clq_tensor *host) {
    source *each = &unbound->sources[slot];
    each->kind = plan->slots[slot].buffer->borrowed ? BORROWED : SENT;
    each->location = location;
    each->host = copy_for(unbound, host, sizeof *host);
    return each->host != NULL;
}

static bool note_operands(clq_unbound_plan *unbound, const clq_call *call,
                          const clq_locations *locations) {
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        const clq_tensor *operand = &call->arguments.operands[i];
        const int location = location_of(locations, operand->buffer, operand->host);
        const bool is_constant =
            call->hints.is_abstract && operand->buffer && operand->buffer->memory;
        if (operand->buffer && location == NOWHERE && !is_constant) return false;
        if (!operand->host) continue;
        if (call->op->operands[i].form == CLQ_INITIAL) {
            /* Unless the work is in place, its values may have been uploaded by no step. */
            if (call->placed[0].computed.buffer->borrowed != operand->host) return false;
        } else if (location != NOWHERE) {
            const int slot = call->arrivals[i] - 1;
            if (slot < 0 || !note_host_source(unbound, &call->plan, slot, location, operand))
                return false;
        }
    }
    return true;
}

static bool note_results(clq_unbound_plan *unbound, const clq_call *call,
                         const clq_locations *locations) {
    for (int i = 0; i < call->result_count; i++) {
        const clq_placed_result *placed = &call->placed[i];
        const clq_tensor *destination = &placed->destination;
        outcome *result = &unbound->results[i];
        result->slot = clq_plan_slot_of(&call->plan, placed->finished.buffer);
        result->location = location_of(locations, destination->buffer, destination->host);
        if (result->location == NOWHERE && (destination->host || clq_is_given(&call->out[i])))
            return false;
        if (!destination->host) continue;
        result->placed = copy_for(unbound, placed, sizeof *placed);
        if (!result->placed || (placed->finished.buffer->borrowed &&
                                !note_host_source(unbound, &call->plan, result->slot,
                                                  result->location, destination))) {
            return false;
        }
    }
    return true;
}

/* What the plan made for itself is a workspace if steps write it, and otherwise a snapshot. */
static void note_other_sources(clq_unbound_plan *unbound, const clq_plan *plan,
                               const clq_locations *locations) {
    for (int slot = 0; slot < plan->slot_count; slot++) {
        source *each = &unbound->sources[slot];
        clq_buffer *buffer = plan->slots[slot].buffer;
        each->written = plan->slots[slot].written;
        if (each->host) continue;
        each->location = location_of(locations, buffer, NULL);
        if (each->location != NOWHERE) {
            each->kind = CALLERS;
            each->offset = locations->each[each->location].offset;
        } else if (each->written) {
            each->kind = POOLED;
            each->size = buffer->size;
        } else {
            each->kind = KEPT;
            each->kept = clq_buffer_retain(buffer);
            /* The pool would lend it again while another library's stream still reads it. */
            if (plan->hints.is_abstract) buffer->pooled = false;
            unbound->bytes += buffer->size;
        }
    }
}

/* Otherwise the call was given a converted copy of it. */
static bool reads_each_host_array(const clq_call *call, const clq_locations *locations) {
    for (int at = 0; at < locations->count; at++) {
        const char *host = locations->each[at].host;
        bool found = !host;
        for (int i = 0; i < CLQ_MAX_OPERANDS; i++)
            found |= call->arguments.operands[i].host == host;
        for (int i = 0; i < call->result_count; i++) found |= call->results[i].host == host;
        if (!found) return false;
    }
    return true;
}

void clq_call_keep_constants(clq_call *call, const clq_locations *locations) {
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        if (location_of(locations, NULL, call->arguments.operands[i].host) == NOWHERE)
            call->never_borrowed |= 1U << i;
    }
}

/* With the plan's steps, and as yet no sources. NULL if memory runs out. */
static clq_unbound_plan *create(const clq_plan *plan, int result_count) {
    const size_t size = sizeof(clq_unbound_plan) + (size_t)plan->slot_count * sizeof(source);
    clq_unbound_plan *unbound = calloc(1, size);
    if (!unbound) return NULL;
    unbound->bytes = (int64_t)size;
    unbound->plan = (clq_plan){
        .context = plan->context,
        .hints.batch_modifier = plan->hints.batch_modifier,
        .steps = copy_for(unbound, plan->steps, (size_t)plan->step_count * sizeof *plan->steps),
        .slot_count = plan->slot_count,
        .duration = plan->duration,
    };
    unbound->results = calloc((size_t)result_count + 1, sizeof *unbound->results);
    if (!unbound->plan.steps || !unbound->results) {
        clq_unbound_plan_destroy(unbound);
        return NULL;
    }
    unbound->plan.step_count = plan->step_count;
    unbound->result_count = result_count;
    return unbound;
}

clq_unbound_plan *clq_call_unbind(const clq_call *call, const clq_locations *locations) {
    const clq_plan *plan = &call->plan;
    if (call->is_provisional || plan->slot_count > MAX_SLOTS ||
        !reads_each_host_array(call, locations)) {
        return NULL;
    }
    clq_unbound_plan *unbound = create(plan, call->result_count);
    if (!unbound || !note_operands(unbound, call, locations) ||
        !note_results(unbound, call, locations)) {
        clq_unbound_plan_destroy(unbound);
        return NULL;
    }
    note_other_sources(unbound, plan, locations);
    return unbound;
}

clq_unbound_plan *clq_plan_unbind(const clq_plan *plan, int port_count, clq_status *status) {
    clq_unbound_plan *unbound = create(plan, port_count);
    if (!unbound) {
        (void)clq_out_of_memory(status);
        return NULL;
    }
    unbound->result_count = 0;
    for (int slot = 0; slot < plan->slot_count; slot++) {
        clq_buffer *buffer = plan->slots[slot].buffer;
        source *each = &unbound->sources[slot];
        *each = (source){slot < port_count ? PORT : KEPT, plan->slots[slot].written,
                         .alignment = buffer->alignment, .location = slot, .size = buffer->size};
        if (each->kind == KEPT) each->kept = clq_buffer_retain(buffer);
        if (each->kind == PORT && each->written)
            unbound->results[unbound->result_count++] = (outcome){slot, slot, NULL};
    }
    unbound->plan.slots = plan->slots;
    const bool ok = clq_plan_make_replays(&unbound->plan, status);
    unbound->plan.slots = NULL;
    if (ok) return unbound;
    clq_unbound_plan_destroy(unbound);
    return NULL;
}

static clq_buffer *from_host(clq_context *context, clq_tensor tensor, bool borrows, bool written,
                             clq_status *status) {
    clq_plan transfer = clq_plan_begin(context, status);
    const bool ok = borrows ? clq_place_borrowed(&transfer, &tensor, written)
                            : clq_place_sent(&transfer, &tensor);
    clq_buffer *buffer = ok ? clq_buffer_retain(tensor.buffer) : NULL;
    clq_plan_release(&transfer);
    return buffer;
}

static clq_tensor at_host(clq_tensor tensor, char *host) {
    tensor.host = host;
    return tensor;
}

/* Host memory is borrowed only by a run that waits for its results. */
static clq_buffer *for_port(clq_context *context, const source *port, const clq_location *location,
                            bool waits, clq_status *status) {
    if (location->buffer) return clq_buffer_retain(location->buffer);
    if (waits && location->host && port->alignment && port->size > 0 &&
        (uintptr_t)location->host % (uintptr_t)port->alignment == 0)
        return clq_buffer_borrow(context, location->host, port->size, port->written, status);
    if (port->written) return clq_buffer_allocate(context, port->size, status);
    return from_host(context, at_host(clq_vector_of(CLQ_UINT8, port->size), location->host), false,
                     false, status);
}

static clq_buffer *acquire(clq_context *context, const source *from, const clq_location *locations,
                           bool waits, clq_status *status) {
    switch (from->kind) {
    case KEPT: return from->kept;
    case POOLED: return clq_buffer_allocate(context, from->size, status);
    case CALLERS: return clq_buffer_retain(locations[from->location].buffer);
    case PORT: return for_port(context, from, &locations[from->location], waits, status);
    default:
        return from_host(context, at_host(*from->host, locations[from->location].host),
                         from->kind == BORROWED, from->written, status);
    }
}

/* A plan that lives on its caller's stack, so that binding a call allocates nothing on the host. */
typedef struct {
    clq_plan plan;
    bool waits; /* for a result on the host */
    clq_use slots[MAX_SLOTS];
    int64_t shifts[MAX_SLOTS];
} bound_plan;

static char *host_of(const outcome *result, const clq_location *locations) {
    return result->location == NOWHERE ? NULL : locations[result->location].host;
}

/* Nothing waits for a port with no bytes. */
static bool waits_for(const clq_unbound_plan *unbound, const outcome *result,
                      const clq_location *locations) {
    return host_of(result, locations) &&
           (result->placed || unbound->sources[result->slot].size > 0);
}

/* Release it even if this fails. */
static bool bind(const clq_unbound_plan *unbound, const clq_location *locations, bound_plan *bound,
                 clq_status *status) {
    clq_plan *plan = &bound->plan;
    const size_t count = (size_t)unbound->plan.slot_count;
    *plan = unbound->plan;
    plan->slot_count = 0;
    plan->slots = count <= MAX_SLOTS
                      ? bound->slots
                      : malloc(count * (sizeof *bound->slots + sizeof *bound->shifts));
    if (!plan->slots) return clq_out_of_memory(status);
    int64_t *shifts = count <= MAX_SLOTS ? bound->shifts : (int64_t *)(plan->slots + count);
    plan->shifts = shifts;
    bound->waits = false;
    for (int i = 0; i < unbound->result_count; i++)
        bound->waits = bound->waits || waits_for(unbound, &unbound->results[i], locations);
    for (int slot = 0; slot < unbound->plan.slot_count; plan->slot_count = ++slot) {
        const source *from = &unbound->sources[slot];
        clq_buffer *buffer = acquire(plan->context, from, locations, bound->waits, status);
        if (!buffer) return false;
        plan->slots[slot] = (clq_use){buffer, from->written};
        const bool moves = from->kind == CALLERS || from->kind == PORT;
        shifts[slot] = moves ? locations[from->location].offset - from->offset : 0;
    }
    return true;
}

/* Last first, so that the pool hands each workspace back to the same slot in the next run. */
static void release(const clq_unbound_plan *unbound, bound_plan *bound) {
    for (int slot = bound->plan.slot_count - 1; slot >= 0; slot--) {
        if (unbound->sources[slot].kind != KEPT) clq_buffer_release(bound->plan.slots[slot].buffer);
    }
    if (bound->plan.slots != bound->slots) free(bound->plan.slots);
}

static bool deliver(const clq_unbound_plan *unbound, const clq_plan *plan, const outcome *result,
                    char *host, clq_status *status) {
    clq_buffer *buffer = plan->slots[result->slot].buffer;
    if (buffer->borrowed) return clq_return_borrowed(buffer, status);
    const clq_tensor bytes = clq_vector_of(CLQ_UINT8, unbound->sources[result->slot].size);
    clq_tensor from = result->placed ? result->placed->finished : bytes;
    const clq_tensor to = at_host(result->placed ? result->placed->destination : bytes, host);
    from.buffer = buffer;
    return clq_download(&from, &to, status);
}

bool clq_bind_and_run(const clq_unbound_plan *unbound, const clq_location *locations,
                      clq_queue *queue, clq_event *event, clq_buffer **made, clq_status *status) {
    if (!clq_drivers_usable(status)) return false;
    bound_plan bound;
    const clq_plan *plan = &bound.plan;
    const bool is_bound = bind(unbound, locations, &bound, status);
    bool ok = is_bound && clq_plan_run(plan, queue, event, status);
    for (int i = 0; ok && i < unbound->result_count; i++) {
        char *host = host_of(&unbound->results[i], locations);
        ok = !host || deliver(unbound, plan, &unbound->results[i], host, status);
    }
    if (!ok && is_bound && bound.waits) clq_recall_host_memory(plan->context, status);
    for (int i = 0; ok && i < unbound->result_count; i++) {
        const outcome *result = &unbound->results[i];
        const bool is_new = result->location == NOWHERE ||
                            (!locations[result->location].buffer && !host_of(result, locations));
        made[i] = is_new ? clq_buffer_retain(plan->slots[result->slot].buffer) : NULL;
    }
    release(unbound, &bound);
    return ok;
}

static int64_t workspace_share(const source *from) {
    return from->kind == POOLED ? clq_round_up(clq_max(from->size, 1), CLQ_WORKSPACE_ALIGNMENT) : 0;
}

int64_t clq_unbound_workspace_size(const clq_unbound_plan *unbound) {
    int64_t size = 0;
    for (int slot = 0; slot < unbound->plan.slot_count; slot++)
        size += workspace_share(&unbound->sources[slot]);
    return size;
}

static bool uses_work_counters(const clq_plan *plan) {
    for (const clq_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->kind == CLQ_LAUNCH_STEP && step->launch.arguments.work_counter_place) return true;
    }
    return false;
}

/* Does what depends on whether a graph is capturing the stream, which few plans need to ask. */
static bool ready_stream(clq_unbound_plan *unbound, clq_queue *queue, bool has_constants,
                         clq_status *status) {
    const bool counts = uses_work_counters(&unbound->plan);
    const bool waits = clq_plan_has_guard(&unbound->plan, 0);
    uint64_t capture = 0;
    if ((counts || waits || has_constants) &&
        !clq_cuda_capture_of(&queue->context->link, queue->stream, &capture, status))
        return false;
    if (capture && waits) {
        return clq_fail(status, CLQ_DEVICE_ERROR,
                        "this call waits to see whether a sum has overflowed, so a CUDA graph "
                        "cannot capture it. Run it outside the graph");
    }
    if (capture) unbound->was_captured = true;
    return !counts || clq_find_work_counters(queue, capture, status);
}

bool clq_run_at_addresses(clq_unbound_plan *unbound, clq_stream stream, uint64_t workspace,
                          const uint64_t *addresses, clq_status *status) {
    clq_buffer buffers[MAX_SLOTS];
    clq_use slots[MAX_SLOTS];
    clq_plan plan = unbound->plan;
    plan.slots = slots;
    bool has_constants = false;
    for (int slot = 0; slot < plan.slot_count; slot++) {
        const source *from = &unbound->sources[slot];
        const uint64_t start =
            from->kind == CALLERS ? addresses[from->location] - (uint64_t)from->offset : workspace;
        if (start % (from->kind == POOLED ? CLQ_WORKSPACE_ALIGNMENT : CLQ_PLANNED_ALIGNMENT) != 0) {
            return clq_fail(
                status, CLQ_VALUE_ERROR,
                "an address is not aligned as it was planned to be. Plan the call again");
        }
        buffers[slot] = (clq_buffer){.memory = clq_memory_at(start), .size = from->size};
        slots[slot] = (clq_use){from->kept ? from->kept : &buffers[slot], from->written};
        has_constants = has_constants || from->kept;
        workspace += (uint64_t)workspace_share(from);
    }
    clq_queue queue = clq_foreign_queue(plan.context, stream);
    return clq_drivers_usable(status) && ready_stream(unbound, &queue, has_constants, status) &&
           clq_plan_run(&plan, &queue, NULL, status);
}

int64_t clq_unbound_plan_bytes(const clq_unbound_plan *unbound) { return unbound->bytes; }

void clq_unbound_plan_destroy(clq_unbound_plan *unbound) {
    if (!unbound) return;
    for (int slot = 0; slot < unbound->plan.slot_count; slot++) {
        if (!unbound->was_captured) clq_buffer_release(unbound->sources[slot].kept);
        free(unbound->sources[slot].host);
    }
    for (int i = 0; unbound->results && i < unbound->result_count; i++)
        free(unbound->results[i].placed);
    clq_plan_free_replays(&unbound->plan);
    free(unbound->results);
    free(unbound->plan.steps);
    free(unbound);
}
