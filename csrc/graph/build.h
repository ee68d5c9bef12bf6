/* Runs the passes over a graph, in their order. graph/lower.h takes what they leave. */
#ifndef CLQ_GRAPH_BUILD_H
#define CLQ_GRAPH_BUILD_H

#include "graph/graph.h"

/* Afterwards each output is all of a value of its own. `context` may be NULL, and the passes that
 * need a device then do nothing. */
bool clq_graph_rewrite(clq_graph *graph, clq_context *context, bool fuses, clq_status *status);

#endif
