/* A graph is data: nodes that each name an operator, its options and its tensors, in an order in
 * which they can run. It needs no device, and lives only while graph/lower.h turns it into a plan.
 *
 * A value is a block of memory that changes from run to run: an input, or a node's result. One node
 * at most writes it, all of it and densely. An operand is either a view of a value, with any
 * strides and an offset in bytes, or a constant. So reshapes, transposes, slices and broadcasts are
 * no nodes. A constant's tensor has `host` set, or `buffer` if it lay on the device already, as
 * packed weights do. A view's has neither.
 *
 * A pass rewrites a graph in place, and must not change a bit of any output. It need not remove the
 * nodes whose results it leaves unread. graph/build.c lists the passes in their order. */
#ifndef CLQ_GRAPH_GRAPH_H
#define CLQ_GRAPH_GRAPH_H

#include "plan/call.h"

/* Values are numbered from 1, and the inputs come first. */
enum { CLQ_NO_VALUE = 0, CLQ_NO_NODE = -1 };

typedef struct {
    const clq_operator *op; /* NULL once a pass has removed the node */
    const char *label;      /* for messages and for `Graph.nodes` */
    clq_arguments arguments;
    int reads[CLQ_MAX_OPERANDS]; /* the value that each operand views, or CLQ_NO_VALUE */
    int writes[CLQ_MAX_RESULTS];
    clq_tensor results[CLQ_MAX_RESULTS]; /* from `check` */
    const char *variant_name;            /* the user's or a tuned one; NULL for the best */
    clq_choice choice;
    const char *members; /* a chain's: the labels of the nodes that it stands for, one to a line */
} clq_node;

typedef struct {
    int value; /* CLQ_NO_VALUE for a constant */
    clq_tensor tensor;
} clq_graph_output;

/* It starts as zeros. It borrows labels, names and constants, which must outlive it. */
typedef struct {
    clq_node *nodes;
    int node_count;
    int64_t *sizes; /* in bytes, by the value's number */
    int value_count, input_count;
    clq_graph_output *outputs;
    int output_count;
    void **owned;
    int owned_count;
} clq_graph;

/* `context` is the one that the graph is to run in, or NULL if it is only being described. */
typedef bool clq_pass_function(clq_graph *graph, clq_context *context, clq_status *status);

void clq_graph_release(clq_graph *graph);

/* Zeroed memory that lasts as long as the graph: for a new constant, a label, or the `details` of
 * a node's arguments. */
void *clq_graph_allocate(clq_graph *graph, size_t size, clq_status *status);

/* The new value's number, or CLQ_NO_VALUE on failure. */
int clq_graph_add_value(clq_graph *graph, int64_t size, clq_status *status);

/* With its views as they are, and so with no memory yet. */
clq_call clq_node_call(const clq_node *node);

/* Puts a node's label ahead of the status's message. Always false. */
bool clq_blame(const char *label, clq_status *status);

/* Checks the operands' types, and fills in `results` by the operator's `check`. A pass can try a
 * rewrite on a copy of a node with it. */
bool clq_node_check(clq_node *node, clq_status *status);

/* Checks a copy of the node and puts it before node `at`, or last if that is `node_count`. A result
 * that writes CLQ_NO_VALUE gets a new value. Pointers to nodes do not survive it. */
bool clq_graph_insert(clq_graph *graph, int at, const clq_node *node, clq_status *status);

/* The node that writes a value, or CLQ_NO_NODE. */
int clq_graph_writer(const clq_graph *graph, int value);

/* How many operands and outputs view a value. */
int clq_graph_use_count(const clq_graph *graph, int value);

/* The node that has a value's only use, or CLQ_NO_NODE if it has more or is an output. */
int clq_graph_only_reader(const clq_graph *graph, int value);

/* Whether a view has all of the value's bytes in their own order, in whatever shape. */
bool clq_graph_is_whole(const clq_graph *graph, int value, const clq_tensor *view);

/* Drops the nodes that were removed, and those that no output depends on. */
void clq_graph_prune(clq_graph *graph);

#endif
