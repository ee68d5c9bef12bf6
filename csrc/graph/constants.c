#include "graph/constants.h"

#include <stdlib.h>

static bool reads_a_value(const clq_node *node) {
    bool any = false;
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) any = any || node->reads[i];
    return any;
}

static void turn_constant(int *viewed, clq_tensor *view, int value, char *host) {
    if (*viewed != value) return;
    *viewed = CLQ_NO_VALUE;
    view->host = host + (clq_count(view) > 0 ? view->offset : 0);
    view->offset = 0;
}

static bool fetch(clq_graph *graph, int value, const clq_tensor *result, clq_status *status) {
    clq_tensor fetched = clq_tensor_of(result->dtype, &result->shape);
    fetched.host = clq_graph_allocate(graph, (size_t)clq_byte_count(result), status);
    if (!fetched.host || !clq_download(result, &fetched, status)) return false;
    for (clq_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        for (int i = 0; i < CLQ_MAX_OPERANDS; i++)
            turn_constant(&node->reads[i], &node->arguments.operands[i], value, fetched.host);
    }
    for (int i = 0; i < graph->output_count; i++)
        turn_constant(&graph->outputs[i].value, &graph->outputs[i].tensor, value, fetched.host);
    return true;
}

bool clq_fold_nodes(clq_graph *graph, clq_context *context, clq_status *status) {
    bool ok = true;
    for (int at = 0; context && ok && at < graph->node_count; at++) {
        clq_node *node = &graph->nodes[at];
        if (!node->op || reads_a_value(node)) continue;
        clq_call call = clq_node_call(node);
        ok = clq_call_check(&call, status) && clq_call_prepare(&call, context, status) &&
             clq_call_run(&call, NULL, NULL, status);
        for (int i = 0; ok && i < call.result_count; i++)
            ok = fetch(graph, node->writes[i], &call.placed[i].destination, status);
        clq_call_release(&call);
        ok = ok || clq_blame(node->label, status);
        node->op = NULL;
    }
    return ok;
}

/* A kernel's arguments do not say which it writes. So a step that runs every time is taken to write
 * each placeholder that it names, other than derived memory that earlier steps have filled. */
typedef struct {
    bool varies;        /* from the start of a run */
    bool varies_by_now; /* after the steps so far */
    bool is_folded;     /* named by a step that runs once */
} slot_state;

static bool is_value(const clq_call *call, const clq_buffer *buffer) {
    bool found = false;
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++)
        found |= call->arguments.operands[i].buffer == buffer;
    for (int i = 0; i < CLQ_MAX_RESULTS; i++) found |= call->out[i].buffer == buffer;
    return found && !buffer->memory;
}

/* One walk over the steps. False if it found more slots that vary, so that another is due. */
static bool sort_steps(const clq_plan *plan, slot_state *states, bool *folds) {
    bool is_settled = true;
    for (slot_state *each = states; each < states + plan->slot_count; each++)
        *each = (slot_state){each->varies, each->varies, false};
    for (int step = 0; step < plan->step_count; step++) {
        const clq_step_slots slots = clq_slots_of(&plan->steps[step]);
        folds[step] = true;
        for (int i = 0; i < slots.count; i++) folds[step] &= !states[slots.each[i]].varies_by_now;
        for (const int *slot = slots.each; slot < slots.each + slots.count; slot++) {
            slot_state *state = &states[*slot];
            if (plan->slots[*slot].buffer->memory) continue;
            *(folds[step] ? &state->is_folded : &state->varies_by_now) = true;
            if (folds[step] || state->varies || plan->lifetimes[*slot] == CLQ_DERIVED) continue;
            state->varies = true;
            is_settled = false;
        }
    }
    return is_settled;
}

/* What the steps leave unwritten is then the same in each graph: see graph/sharing.h. */
static bool clear(clq_buffer *buffer, clq_status *status) {
    clq_tensor device = clq_vector_of(CLQ_UINT8, buffer->size), zeros = device;
    device.buffer = buffer;
    zeros.host = calloc(1, (size_t)buffer->size);
    const bool ok = zeros.host ? clq_upload(&zeros, &device, status) : clq_out_of_memory(status);
    free(zeros.host);
    return ok;
}

static bool give_memory(clq_plan *plan, const slot_state *states, clq_status *status) {
    for (int slot = 0; slot < plan->slot_count; slot++) {
        if (!states[slot].is_folded) continue;
        clq_buffer **held = &plan->slots[slot].buffer;
        clq_buffer *buffer = (states[slot].varies_by_now
                                  ? clq_buffer_allocate_exactly
                                  : clq_buffer_allocate)(plan->context, (*held)->size, status);
        if (!buffer) return false;
        clq_buffer_release(*held);
        *held = buffer;
        if (states[slot].varies_by_now && !clear(buffer, status)) return false;
    }
    return true;
}

static bool run_and_remove(clq_plan *plan, const bool *folds, clq_status *status) {
    clq_plan once = *plan;
    once.step_count = 1;
    once.duration = 0;
    int kept = 0;
    for (int step = 0; step < plan->step_count; step++) {
        once.steps = &plan->steps[step];
        if (!folds[step]) {
            plan->steps[kept++] = *once.steps;
        } else if (!clq_plan_run(&once, NULL, NULL, status)) {
            return false;
        }
    }
    plan->step_count = kept;
    return true;
}

bool clq_fold_steps(clq_call *call, clq_status *status) {
    clq_plan *plan = &call->plan;
    slot_state *states = calloc((size_t)plan->slot_count + 1, sizeof *states);
    bool *folds = calloc((size_t)plan->step_count + 1, sizeof *folds);
    bool ok = (states && folds) || clq_out_of_memory(status);
    for (int slot = 0; ok && slot < plan->slot_count; slot++)
        states[slot].varies = is_value(call, plan->slots[slot].buffer);
    while (ok && !sort_steps(plan, states, folds)) {
    }
    ok = ok && give_memory(plan, states, status) && run_and_remove(plan, folds, status);
    free(states);
    free(folds);
    return ok;
}
