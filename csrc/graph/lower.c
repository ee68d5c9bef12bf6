#include "graph/lower.h"

#include <stdlib.h>
#include <string.h>

#include "graph/constants.h"
#include "graph/layout.h"
#include "plan/replay.h"

/* NumPy's arrays have this alignment, and a CPU uses them where they lie. */
enum { HOST_ALIGNMENT = 16 };

/* A replay has fixed addresses, so a port of up to this size is copied to or from the arena. That
 * takes no longer than a launch. The steps that use a larger one stay outside the replay. */
enum { LARGEST_STAGED_PORT = 4 << 20 };

typedef struct {
    const clq_tensor *host;
    clq_tensor device;
} upload;

typedef struct {
    const clq_graph *graph;
    clq_executable *executable;
    clq_status *status;
    clq_plan whole;
    int *times; /* of its steps */
    int time;
    clq_plan held;       /* has no steps, and holds the placeholders and the uploads */
    clq_buffer **values; /* the placeholder of each */
    clq_use *ports;      /* the inputs, the outputs and the flags */
    clq_buffer *flags;
    upload *uploads;
    int upload_count;
} lowering;

/* Adds an element to an array that grows, and leaves the array as it was on failure. */
static bool append(void *array, int *count, const void *element, size_t size, clq_status *status) {
    void *before;
    memcpy((void *)&before, array, sizeof before);
    void *elements = realloc(before, ((size_t)*count + 1) * size);
    if (!elements) return clq_out_of_memory(status);
    memcpy(array, (const void *)&elements, sizeof elements);
    memcpy((char *)elements + (size_t)(*count)++ * size, element, size);
    return true;
}
#define APPEND(array, count, element, status) \
    append((void *)&(array), &(count), element, sizeof *(array), status)

static clq_buffer *new_placeholder(lowering *all, int64_t size) {
    clq_buffer *buffer = clq_buffer_placeholder(all->held.context, size, all->status);
    return clq_plan_hold(&all->held, buffer, false) ? buffer : NULL;
}

/* The slot that the buffer has in the whole plan, or -1 on failure. */
static int slot_for(lowering *all, clq_use use) {
    return clq_plan_hold(&all->whole, clq_buffer_retain(use.buffer), use.written)
               ? clq_plan_slot_of(&all->whole, use.buffer)
               : -1;
}

static bool add_step(lowering *all, const clq_step *step) {
    int count = all->whole.step_count;
    return APPEND(all->times, count, &all->time, all->status) &&
           clq_plan_add_step(&all->whole, step);
}

static bool add_copy(lowering *all, clq_buffer *from, clq_buffer *to, int64_t at, int64_t size) {
    const int source = slot_for(all, (clq_use){from, false});
    const int target = source < 0 ? -1 : slot_for(all, (clq_use){to, true});
    return target >= 0 &&
           add_step(all, &(clq_step){CLQ_COPY_STEP, .copy = {source, target, 0, at, size}});
}

/* The node that starts from a value's bytes, and is its only user, can work on them in place. */
static int value_taken_over(const clq_graph *graph, const clq_node *node) {
    const int value = node->reads[0];
    const bool takes = node->op->operands[0].form == CLQ_INITIAL && value > graph->input_count &&
                       clq_graph_is_whole(graph, value, &node->arguments.operands[0]) &&
                       clq_graph_use_count(graph, value) == 1;
    return takes ? value : CLQ_NO_VALUE;
}

static bool make_values(lowering *all) {
    const clq_graph *graph = all->graph;
    for (int value = 1; value <= graph->value_count; value++) {
        all->values[value] = new_placeholder(all, graph->sizes[value]);
        if (!all->values[value]) return false;
    }
    for (int at = graph->node_count - 1; at >= 0; at--) {
        const int taken = value_taken_over(graph, &graph->nodes[at]);
        if (taken) all->values[taken] = all->values[graph->nodes[at].writes[0]];
    }
    return true;
}

/* Makes `own` a port, or gives it one and the copy between the two. */
static bool make_port(lowering *all, int index, clq_buffer *own, bool written) {
    clq_use *port = &all->ports[index];
    *port = (clq_use){own, written};
    if (!clq_fits_a_buffer(own->context, own->size, all->status)) return false;
    if (!clq_has_replays(own->context) || own->size == 0 || own->size > LARGEST_STAGED_PORT)
        return true;
    port->buffer = new_placeholder(all, own->size);
    return port->buffer &&
           add_copy(all, written ? own : port->buffer, written ? port->buffer : own, 0, own->size);
}

static clq_buffer *value_of_port(const lowering *all, int index) {
    const int output = index - all->graph->input_count;
    if (output == all->graph->output_count) return all->flags;
    return all->values[output < 0 ? index + 1 : all->graph->outputs[output].value];
}

static bool note_constant(lowering *all, clq_buffer *buffer, int64_t size) {
    clq_constants *constants = &all->executable->constants;
    const clq_constant constant = {buffer, size};
    return clq_plan_hold(&all->held, clq_buffer_retain(buffer), false) &&
           APPEND(constants->each, constants->count, &constant, all->status);
}

static bool note_derived(lowering *all, const clq_plan *plan) {
    bool ok = true;
    for (int slot = 0; ok && slot < plan->slot_count; slot++) {
        clq_buffer *buffer = plan->slots[slot].buffer;
        if (plan->lifetimes[slot] == CLQ_DERIVED && buffer->memory && !buffer->pooled)
            ok = note_constant(all, buffer, buffer->size);
    }
    return ok;
}

/* Nodes that share a constant share its copy on the device. */
static bool upload_once(lowering *all, const clq_tensor *host, clq_tensor *device) {
    for (const upload *each = all->uploads; each < all->uploads + all->upload_count; each++) {
        if (!clq_is_same_view(each->host, host)) continue;
        *device = each->device;
        return true;
    }
    if (!clq_place_sent(&all->held, device)) return false;
    const upload sent = {host, *device};
    int64_t size = clq_dtypes[device->dtype].size;
    for (int axis = 0; axis < device->shape.ndim; axis++)
        size *= device->stride[axis] ? device->shape.size[axis] : 1;
    return APPEND(all->uploads, all->upload_count, &sent, all->status) &&
           note_constant(all, device->buffer, clq_min(size, clq_byte_count(device)));
}

static bool place_arguments(lowering *all, const clq_node *node, clq_call *call) {
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        clq_tensor *operand = &call->arguments.operands[i];
        const bool by_value =
            node->op->operands[i].form == CLQ_PARAMETER && clq_count(operand) == 1;
        if (node->reads[i]) operand->buffer = all->values[node->reads[i]];
        if (operand->host && !by_value && !upload_once(all, &node->arguments.operands[i], operand))
            return false;
    }
    for (int i = 0; i < CLQ_MAX_RESULTS && clq_is_given(&node->results[i]); i++) {
        call->out[i] = node->results[i];
        call->out[i].buffer = all->values[node->writes[i]];
    }
    return true;
}

static bool add_late_guard(lowering *all, const clq_plan *plan, const clq_step *step) {
    clq_executable *made = all->executable;
    const clq_late_guard guard = {made->node_count, step->guard.code, step->guard.message};
    all->flags->size += (int64_t)sizeof(int32_t);
    return APPEND(made->guards, made->guard_count, &guard, all->status) &&
           add_copy(all, plan->slots[step->guard.flag].buffer, all->flags,
                    all->flags->size - (int64_t)sizeof(int32_t), sizeof(int32_t));
}

static bool join_step(lowering *all, const clq_plan *plan, const clq_step *step, clq_move *moves) {
    if (step->kind == CLQ_GUARD_STEP) return add_late_guard(all, plan, step);
    const clq_step_slots slots = clq_slots_of(step);
    for (const int *slot = slots.each; slot < slots.each + slots.count; slot++) {
        moves[*slot].slot = slot_for(all, plan->slots[*slot]);
        if (moves[*slot].slot < 0) return false;
    }
    const clq_step moved = clq_moved_step(step, moves);
    return add_step(all, &moved);
}

static bool join_steps(lowering *all, const clq_plan *plan) {
    clq_move *moves = calloc((size_t)plan->slot_count + 1, sizeof *moves);
    bool ok = moves || clq_out_of_memory(all->status);
    for (int i = 0; ok && i < plan->step_count; i++)
        ok = join_step(all, plan, &plan->steps[i], moves);
    all->whole.duration += plan->duration;
    free(moves);
    return ok;
}

static bool report(const lowering *all, const clq_node *node, const clq_plan *plan) {
    clq_executable *made = all->executable;
    clq_node_report row = {.variant = plan->variant->name,
                           .dtype = node->results[0].dtype,
                           .shape = node->results[0].shape};
    for (int step = 0; step < plan->step_count; step++) {
        clq_launch_report launch;
        if (!clq_plan_report(plan, step, &launch)) continue;
        if (!APPEND(made->launches, made->launch_count, &launch, all->status)) return false;
        row.launch_count++;
    }
    if (!APPEND(made->nodes, made->node_count, &row, all->status)) return false;
    clq_node_report *added = &made->nodes[made->node_count - 1];
    added->label = strdup(node->label);
    added->members = strdup(node->members ? node->members : "");
    return (added->label && added->members) || clq_out_of_memory(all->status);
}

static bool lower_node(lowering *all, const clq_node *node) {
    clq_status *status = all->status;
    clq_call call = clq_node_call(node);
    call.hints.is_abstract = call.hints.keeps_derived = true;
    all->time++;
    const bool ok = clq_may_go_on(status) && place_arguments(all, node, &call) &&
                    clq_call_check(&call, status) &&
                    clq_call_prepare(&call, all->whole.context, status) &&
                    clq_fold_steps(&call, status) && note_derived(all, &call.plan) &&
                    join_steps(all, &call.plan) && report(all, node, &call.plan);
    clq_call_release(&call);
    return ok || clq_blame(node->label, status);
}

/* Gives the count of ports, or -1 on failure. */
static int plan_whole(lowering *all) {
    const clq_graph *graph = all->graph;
    int port_count = graph->input_count + graph->output_count;
    all->flags = new_placeholder(all, 0);
    bool ok = all->flags && make_values(all);
    if (ok && clq_plan_device(&all->whole)->features & CLQ_HOST_MEMORY &&
        !clq_has_replays(all->whole.context)) {
        all->executable->alignment = HOST_ALIGNMENT;
        for (int i = 0; i <= port_count; i++) value_of_port(all, i)->alignment = HOST_ALIGNMENT;
    }
    for (int i = 0; ok && i < graph->input_count; i++)
        ok = make_port(all, i, value_of_port(all, i), false);
    for (int at = 0; ok && at < graph->node_count; at++) ok = lower_node(all, &graph->nodes[at]);
    all->time++;
    port_count += all->executable->guard_count > 0;
    for (int i = graph->input_count; ok && i < port_count; i++)
        ok = make_port(all, i, value_of_port(all, i), true);
    return ok ? port_count : -1;
}

bool clq_graph_lower(const clq_graph *graph, clq_context *context, const clq_constants *offered,
                     clq_executable *executable, clq_status *status) {
    executable->context = clq_context_retain(context);
    executable->alignment = CLQ_PLANNED_ALIGNMENT;
    lowering all = {
        .graph = graph,
        .executable = executable,
        .status = status,
        .whole = clq_plan_begin(context, status),
        .held = clq_plan_begin(context, status),
        .values = (clq_buffer **)calloc((size_t)graph->value_count + 1, sizeof *all.values),
        .ports =
            calloc((size_t)graph->input_count + (size_t)graph->output_count + 1, sizeof *all.ports),
    };
    clq_plan laid = clq_plan_begin(context, status);
    const int ports =
        (all.values && all.ports) || clq_out_of_memory(status) ? plan_whole(&all) : -1;
    if (ports >= 0 && clq_share_constants(&all.whole, &executable->constants, offered) &&
        clq_place_in_arena(&all.whole, all.times, all.ports, ports, &laid, &executable->arena_size))
        executable->plan = clq_plan_unbind(&laid, ports, status);
    clq_plan_release(&laid);
    clq_plan_release(&all.whole);
    clq_plan_release(&all.held);
    free(all.times);
    free((void *)all.values);
    free(all.ports);
    free(all.uploads);
    return executable->plan != NULL;
}
