#include "graph/graph.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void clq_graph_release(clq_graph *graph) {
    for (int i = 0; i < graph->owned_count; i++) free(graph->owned[i]);
    free((void *)graph->owned);
    free(graph->nodes);
    free(graph->sizes);
    free(graph->outputs);
    *graph = (clq_graph){0};
}

void *clq_graph_allocate(clq_graph *graph, size_t size, clq_status *status) {
    void **owned =
        (void **)realloc((void *)graph->owned, ((size_t)graph->owned_count + 1) * sizeof *owned);
    if (owned) graph->owned = owned;
    void *memory = owned ? calloc(size ? size : 1, 1) : NULL;
    if (!memory) {
        (void)clq_out_of_memory(status);
        return NULL;
    }
    return owned[graph->owned_count++] = memory;
}

int clq_graph_add_value(clq_graph *graph, int64_t size, clq_status *status) {
    int64_t *sizes = realloc(graph->sizes, ((size_t)graph->value_count + 2) * sizeof *sizes);
    if (!sizes) {
        (void)clq_out_of_memory(status);
        return CLQ_NO_VALUE;
    }
    graph->sizes = sizes;
    sizes[++graph->value_count] = size;
    return graph->value_count;
}

clq_call clq_node_call(const clq_node *node) {
    return (clq_call){.op = node->op,
                      .arguments = node->arguments,
                      .hints.choice = node->choice,
                      .variant_name = node->variant_name};
}

bool clq_blame(const char *label, clq_status *status) {
    const clq_status fault = *status;
    snprintf(status->message, sizeof status->message, "%.60s: %.960s", label, fault.message);
    return false;
}

bool clq_node_check(clq_node *node, clq_status *status) {
    clq_call call = clq_node_call(node);
    if (!clq_call_check(&call, status)) return false;
    memcpy(node->results, call.results, sizeof node->results);
    return true;
}

bool clq_graph_insert(clq_graph *graph, int at, const clq_node *node, clq_status *status) {
    clq_node added = *node;
    if (!clq_node_check(&added, status)) return false;
    for (int i = 0; i < CLQ_MAX_RESULTS && clq_is_given(&added.results[i]); i++) {
        if (!added.writes[i])
            added.writes[i] = clq_graph_add_value(graph, clq_byte_count(&added.results[i]), status);
        if (!added.writes[i]) return false;
    }
    clq_node *nodes = realloc(graph->nodes, ((size_t)graph->node_count + 1) * sizeof *nodes);
    if (!nodes) return clq_out_of_memory(status);
    graph->nodes = nodes;
    memmove(&nodes[at + 1], &nodes[at], (size_t)(graph->node_count++ - at) * sizeof *nodes);
    nodes[at] = added;
    return true;
}

int clq_graph_writer(const clq_graph *graph, int value) {
    for (int at = 0; value && at < graph->node_count; at++) {
        const clq_node *node = &graph->nodes[at];
        for (int i = 0; node->op && i < CLQ_MAX_RESULTS; i++) {
            if (node->writes[i] == value) return at;
        }
    }
    return CLQ_NO_NODE;
}

static int uses_in(const clq_node *node, int value) {
    int count = 0;
    for (int i = 0; node->op && i < CLQ_MAX_OPERANDS; i++) count += node->reads[i] == value;
    return count;
}

int clq_graph_use_count(const clq_graph *graph, int value) {
    if (!value) return 0;
    int count = 0;
    for (int at = 0; at < graph->node_count; at++) count += uses_in(&graph->nodes[at], value);
    for (int i = 0; i < graph->output_count; i++) count += graph->outputs[i].value == value;
    return count;
}

int clq_graph_only_reader(const clq_graph *graph, int value) {
    if (clq_graph_use_count(graph, value) != 1) return CLQ_NO_NODE;
    for (int at = 0; at < graph->node_count; at++) {
        if (uses_in(&graph->nodes[at], value)) return at;
    }
    return CLQ_NO_NODE;
}

bool clq_graph_is_whole(const clq_graph *graph, int value, const clq_tensor *view) {
    return value && view->offset == 0 && clq_is_dense(view) &&
           clq_byte_count(view) == graph->sizes[value];
}

void clq_graph_prune(clq_graph *graph) {
    for (int at = graph->node_count - 1; at >= 0; at--) {
        clq_node *node = &graph->nodes[at];
        int uses = 0;
        for (int i = 0; i < CLQ_MAX_RESULTS; i++)
            uses += clq_graph_use_count(graph, node->writes[i]);
        if (uses == 0) node->op = NULL;
    }
    int kept = 0;
    for (int at = 0; at < graph->node_count; at++) {
        if (graph->nodes[at].op && kept++ != at) graph->nodes[kept - 1] = graph->nodes[at];
    }
    graph->node_count = kept;
}
