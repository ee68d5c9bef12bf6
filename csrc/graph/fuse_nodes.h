/* What fusion's rules share: ways to look at a node, and to put another in its place. */
#ifndef CLQ_GRAPH_FUSE_NODES_H
#define CLQ_GRAPH_FUSE_NODES_H

#include "graph/graph.h"

typedef struct {
    clq_graph *graph;
    clq_status *status;
    int rewrites;
} clq_fusion;

bool clq_node_is(const clq_node *node, const char *op);

/* Places in the lists of the node's operator, which has that name in them. */
int clq_operand_place(const clq_node *node, const char *name);
int clq_option_place(const clq_node *node, const char *name);

static inline clq_option *clq_option_of(clq_node *node, const char *name) {
    return &node->arguments.options[clq_option_place(node, name)];
}

/* A node of this operator, with no arguments yet. */
clq_node clq_node_of(const char *op, const char *label);

/* Gives `node` an operand of another node. */
void clq_take_operand(clq_node *node, int place, const clq_node *from, int from_place);

/* The node whose result an operand views, or NULL. The second gives it only if nothing else views
 * that result, so that it need not be kept. */
const clq_node *clq_source_of(const clq_graph *graph, const clq_node *node, int place);
const clq_node *clq_own_source_of(const clq_graph *graph, const clq_node *node, int place);

/* Turns a view of a dense copy of `source` into the same view of the source's own memory. False if
 * no strides give that, as when axes were merged after a transpose. */
bool clq_view_through(clq_tensor *view, const clq_tensor *source);

/* Whether an integer product may stop a run with an overflow. Such a node keeps its label and its
 * place among the others, so that the error stays the same. */
bool clq_may_overflow_int32(const clq_node *product);

/* Fills in the results of a rewritten node, or says that its operator refuses it. */
bool clq_is_accepted(clq_node *node);

/* Labels a node with both names, as in "conv2d+nn.add". */
bool clq_join_labels(clq_fusion *fusion, clq_node *node, const char *first, const char *second);

/* The new node is checked, and writes the values of the one that it replaces. */
void clq_replace_node(clq_fusion *fusion, int at, const clq_node *node);

/* Puts a new node ahead of node `at`, and makes its result an operand of `reader`, which is not in
 * the graph. */
bool clq_insert_source(clq_fusion *fusion, int at, const clq_node *source, clq_node *reader,
                       int place);

#endif
