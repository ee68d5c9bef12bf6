/* On a CPU, each run of nodes that can be layers becomes one node: a chain. See ops/chain/chain.h.
 */
#ifndef CLQ_GRAPH_CHAINS_H
#define CLQ_GRAPH_CHAINS_H

#include "graph/graph.h"

clq_pass_function clq_form_chains;

#endif
