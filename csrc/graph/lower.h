/* Turns a rewritten graph into one plan.
 *
 * Each node is planned as a call on placeholders, and its steps join the others'. Then the values
 * and the workspaces get their places in the arena. They are alive for whole nodes and not only for
 * their own steps, since a node's kernels may overlap in time. */
#ifndef CLQ_GRAPH_LOWER_H
#define CLQ_GRAPH_LOWER_H

#include "graph/executable.h"
#include "graph/graph.h"

/* `executable` starts as zeros. Release it even if this fails. `offered` are the constants of its
 * siblings: see graph/sharing.h. */
bool clq_graph_lower(const clq_graph *graph, clq_context *context, const clq_constants *offered,
                     clq_executable *executable, clq_status *status);

#endif
