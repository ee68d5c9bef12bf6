#include "graph/build.h"

#include "graph/chains.h"
#include "graph/constants.h"
#include "graph/fuse.h"
#include "ops/operators.h"

static bool can_deliver(const clq_graph *graph, int index) {
    const clq_graph_output *output = &graph->outputs[index];
    bool can = output->value > graph->input_count &&
               clq_graph_is_whole(graph, output->value, &output->tensor);
    for (int i = 0; i < index; i++) can = can && graph->outputs[i].value != output->value;
    return can;
}

/* A result is the caller's own, so an input, a constant, a part or a repeat is copied. */
static bool copy_outputs(clq_graph *graph, clq_context *context, clq_status *status) {
    (void)context;
    for (int i = 0; i < graph->output_count; i++) {
        clq_graph_output *output = &graph->outputs[i];
        if (can_deliver(graph, i)) continue;
        const clq_node copy = {.op = clq_operator_named("copy"),
                               .label = "copy",
                               .arguments.operands = {output->tensor},
                               .reads = {output->value}};
        if (!clq_graph_insert(graph, graph->node_count, &copy, status)) return false;
        const clq_node *added = &graph->nodes[graph->node_count - 1];
        *output = (clq_graph_output){added->writes[0], added->results[0]};
    }
    return true;
}

/* Pruning then removes the nodes that made them. */
static bool drop_operands(clq_graph *graph, clq_context *context, clq_status *status) {
    (void)status;
    for (int at = 0; context && at < graph->node_count; at++) {
        clq_node *node = &graph->nodes[at];
        if (!node->op->does_without) continue;
        const unsigned dropped = node->op->does_without(&context->device, &node->arguments);
        for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
            if (!(dropped >> i & 1)) continue;
            node->arguments.operands[i] = (clq_tensor){0};
            node->reads[i] = CLQ_NO_VALUE;
        }
    }
    return true;
}

static const struct {
    clq_pass_function *run;
    bool fuses;
} PASSES[] = {
    {clq_fold_nodes, false}, {drop_operands, true},
    {clq_fuse, true},        {clq_fold_nodes, true}, /* the tables that fusion has composed */
    {clq_form_chains, true}, {copy_outputs, false},
};

bool clq_graph_rewrite(clq_graph *graph, clq_context *context, bool fuses, clq_status *status) {
    for (int i = 0; i < CLQ_COUNT(PASSES); i++) {
        clq_graph_prune(graph);
        if ((fuses || !PASSES[i].fuses) && !PASSES[i].run(graph, context, status)) return false;
    }
    return true;
}
