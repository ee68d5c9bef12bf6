/* Work that depends on constants alone is done once, while the graph is built: whole nodes, and
 * within the other nodes such steps as pack their weights. */
#ifndef CLQ_GRAPH_CONSTANTS_H
#define CLQ_GRAPH_CONSTANTS_H

#include "graph/graph.h"
#include "plan/call.h"

/* Runs each node that reads no value. Its results become constants on the host. */
clq_pass_function clq_fold_nodes;

/* Runs those steps of a call that give the same bytes every time, and takes them out of its plan.
 * The call was prepared with `keeps_derived`, and its values are placeholders. What the steps leave
 * for the others gets memory of its own. */
bool clq_fold_steps(clq_call *call, clq_status *status);

#endif
