/* Fusion makes fewer nodes of a graph, and changes no bit of an output and no error. It reads
 * nothing but the graph, so it is the same for every device. graph/fuse_rules.h lists its rules. */
#ifndef CLQ_GRAPH_FUSE_H
#define CLQ_GRAPH_FUSE_H

#include "graph/graph.h"

/* It may add nodes that read only constants, which are for folding. */
clq_pass_function clq_fuse;

#endif
