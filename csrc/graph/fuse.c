#include "graph/fuse.h"

#include "graph/fuse_rules.h"

/* Each of these may open the way for another. */
static clq_fusion_rule *const SIMPLIFYING[] = {
    clq_fuse_stage,      clq_fuse_bias, clq_put_channels_last, clq_read_through_copies,
    clq_delay_transpose, clq_fuse_pad,  clq_tabulate_binary,   clq_compose_tables,
};

/* These come last, since the others do not look into an epilogue. */
static clq_fusion_rule *const ENDING[] = {clq_fuse_residual, clq_fuse_table};

static bool sweep(clq_fusion *fusion, clq_fusion_rule *rule) {
    clq_graph *graph = fusion->graph;
    const int before = fusion->rewrites;
    for (int at = 0; at < graph->node_count; at++) {
        if (graph->nodes[at].op && !rule(fusion, at)) return false;
    }
    if (fusion->rewrites > before) clq_graph_prune(graph);
    return true;
}

static bool exhaust(clq_fusion *fusion, clq_fusion_rule *const *rules, int count) {
    do {
        fusion->rewrites = 0;
        for (int i = 0; i < count; i++) {
            if (!sweep(fusion, rules[i])) return false;
        }
    } while (fusion->rewrites > 0);
    return true;
}

bool clq_fuse(clq_graph *graph, clq_context *context, clq_status *status) {
    (void)context;
    clq_fusion fusion = {graph, status, 0};
    return exhaust(&fusion, SIMPLIFYING, CLQ_COUNT(SIMPLIFYING)) &&
           exhaust(&fusion, ENDING, CLQ_COUNT(ENDING));
}
