#include "graph/fuse_nodes.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/operators.h"

bool clq_node_is(const clq_node *node, const char *op) {
    return node && strcmp(node->op->name, op) == 0;
}

int clq_operand_place(const clq_node *node, const char *name) {
    int place = 0;
    while (strcmp(node->op->operands[place].name, name) != 0) place++;
    return place;
}

int clq_option_place(const clq_node *node, const char *name) {
    int place = 0;
    while (strcmp(node->op->options[place].name, name) != 0) place++;
    return place;
}

clq_node clq_node_of(const char *op, const char *label) {
    return (clq_node){.op = clq_operator_named(op), .label = label};
}

void clq_take_operand(clq_node *node, int place, const clq_node *from, int from_place) {
    node->arguments.operands[place] = from->arguments.operands[from_place];
    node->reads[place] = from->reads[from_place];
}

const clq_node *clq_source_of(const clq_graph *graph, const clq_node *node, int place) {
    const int at = clq_graph_writer(graph, node->reads[place]);
    const clq_tensor *view = &node->arguments.operands[place];
    if (at == CLQ_NO_NODE || clq_count(view) == 0) return NULL;
    return graph->nodes[at].results[0].dtype == view->dtype ? &graph->nodes[at] : NULL;
}

const clq_node *clq_own_source_of(const clq_graph *graph, const clq_node *node, int place) {
    return clq_graph_use_count(graph, node->reads[place]) == 1 ? clq_source_of(graph, node, place)
                                                               : NULL;
}

/* Each of the view's axes must run along one of the copy's, and all must stay within them. */
bool clq_view_through(clq_tensor *view, const clq_tensor *source) {
    if (clq_count(view) == 0 || clq_count(source) == 0) return false;
    clq_tensor from = *source, copy = clq_tensor_of(source->dtype, &source->shape);
    clq_merge_axes(&from, &copy);
    clq_tensor through = *view;
    through.offset = source->offset;
    int64_t least[CLQ_MAX_DIMS] = {0}, most[CLQ_MAX_DIMS] = {0}, rest = view->offset;
    for (int along = 0; along < copy.shape.ndim; along++) {
        least[along] = most[along] = rest / copy.stride[along];
        rest %= copy.stride[along];
        through.offset += least[along] * from.stride[along];
    }
    for (int axis = 0; axis < view->shape.ndim; axis++) {
        const int64_t stride = view->shape.size[axis] > 1 ? view->stride[axis] : 0;
        int along = 0;
        while (along < copy.shape.ndim - 1 && copy.stride[along] > llabs(stride)) along++;
        if (stride % copy.stride[along] != 0) return false;
        const int64_t step = stride / copy.stride[along];
        (step < 0 ? least : most)[along] += step * (view->shape.size[axis] - 1);
        if (least[along] < 0 || most[along] >= copy.shape.size[along]) return false;
        through.stride[axis] = step * from.stride[along];
    }
    if (rest != 0) return false;
    *view = clq_is_dense(&through) ? clq_reshaped(&through, &through.shape) : through;
    return true;
}

bool clq_may_overflow_int32(const clq_node *product) {
    enum { SAFE_DEPTH = 32768 };
    const clq_tensor *operands = product->arguments.operands;
    const int64_t depth = clq_node_is(product, "conv2d")
                              ? clq_shape_product(&operands[1].shape, 1, 4)
                              : clq_shape_size(&operands[0].shape, -1);
    return depth > SAFE_DEPTH &&
           !product->arguments.options[clq_option_place(product, "bits")].given;
}

bool clq_is_accepted(clq_node *node) {
    clq_status ignored = {0};
    return clq_node_check(node, &ignored);
}

bool clq_join_labels(clq_fusion *fusion, clq_node *node, const char *first, const char *second) {
    const size_t size = strlen(first) + strlen(second) + sizeof "+";
    char *label = clq_graph_allocate(fusion->graph, size, fusion->status);
    if (label) snprintf(label, size, "%s+%s", first, second);
    node->label = label;
    return label != NULL;
}

void clq_replace_node(clq_fusion *fusion, int at, const clq_node *node) {
    clq_node *old = &fusion->graph->nodes[at];
    assert(clq_byte_count(&node->results[0]) == clq_byte_count(&old->results[0]));
    int writes[CLQ_MAX_RESULTS];
    memcpy(writes, old->writes, sizeof writes);
    *old = *node;
    memcpy(old->writes, writes, sizeof writes);
    fusion->rewrites++;
}

bool clq_insert_source(clq_fusion *fusion, int at, const clq_node *source, clq_node *reader,
                       int place) {
    clq_node unwritten = *source;
    unwritten.writes[0] = CLQ_NO_VALUE;
    if (!clq_graph_insert(fusion->graph, at, &unwritten, fusion->status)) return false;
    reader->arguments.operands[place] = fusion->graph->nodes[at].results[0];
    reader->reads[place] = fusion->graph->nodes[at].writes[0];
    return true;
}
