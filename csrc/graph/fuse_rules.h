/* A rule looks at one node, the last of those that it would join, and rewrites it or declines. */
#ifndef CLQ_GRAPH_FUSE_RULES_H
#define CLQ_GRAPH_FUSE_RULES_H

#include "graph/fuse_nodes.h"

/* False only if it failed: to decline is no failure. */
typedef bool clq_fusion_rule(clq_fusion *fusion, int at);

/* graph/fuse_layouts.c */

/* A convolution with its channels first becomes one with them last, and a transpose. */
clq_fusion_rule clq_put_channels_last;
/* A node reads the source of a copy instead of the copy. */
clq_fusion_rule clq_read_through_copies;
/* An elementwise node of transposed operands works in memory's order, and transposes its result. */
clq_fusion_rule clq_delay_transpose;
/* A convolution or a max pool takes a pad's margins as its own padding. */
clq_fusion_rule clq_fuse_pad;

/* graph/fuse_tables.c */

/* A binary node whose operands depend on one code alone, as in x * logistic(x), becomes a table. */
clq_fusion_rule clq_tabulate_binary;
/* A table after a table becomes one. */
clq_fusion_rule clq_compose_tables;

/* graph/fuse_epilogues.c: a product takes over the only node that reads its result. */

clq_fusion_rule clq_fuse_stage, clq_fuse_bias, clq_fuse_residual, clq_fuse_table;

#endif
