/* The rules that make one table of several nodes. A new table is the result of those very operators
 * on all codes, so it has their bits, and folding computes it once. */
#include "graph/fuse_rules.h"
#include "ops/nn/nn.h"

enum { X, TABLE };

/* The lookup that only this operand reads, or NULL. `codes` then views that lookup's own codes. */
static const clq_node *lookup_behind(const clq_graph *graph, const clq_node *node, int place,
                                     clq_tensor *codes) {
    const clq_node *lookup = clq_own_source_of(graph, node, place);
    if (!clq_node_is(lookup, "nn_lookup") || !lookup->reads[X]) return NULL;
    clq_tensor view = node->arguments.operands[place];
    const clq_tensor *own = &lookup->arguments.operands[X];
    if (clq_item_size(own) != clq_item_size(&view) || !clq_view_through(&view, own)) return NULL;
    *codes = view;
    codes->dtype = own->dtype;
    return lookup;
}

/* Replaces node `at` by `lookup`, with the table that `maker` gives. */
static bool replace_by_lookup(clq_fusion *fusion, int at, clq_node *lookup, const clq_node *maker) {
    if (!clq_insert_source(fusion, at, maker, lookup, TABLE) ||
        !clq_node_check(lookup, fusion->status)) {
        return false;
    }
    clq_replace_node(fusion, at + 1, lookup);
    return true;
}

bool clq_compose_tables(clq_fusion *fusion, int at) {
    const clq_node *second = &fusion->graph->nodes[at];
    if (!clq_node_is(second, "nn_lookup")) return true;
    clq_node both = *second, maker = *second;
    const clq_node *first = lookup_behind(fusion->graph, second, X, &both.arguments.operands[X]);
    if (!first) return true;
    both.reads[X] = first->reads[X];
    clq_take_operand(&maker, X, first, TABLE);
    return clq_join_labels(fusion, &both, first->label, second->label) &&
           replace_by_lookup(fusion, at, &both, &maker);
}

/* Makes an operand a table of all its codes. */
static bool take_every_code(clq_fusion *fusion, clq_node *maker, int place) {
    clq_tensor *codes = &maker->arguments.operands[place];
    const int size = clq_item_size(codes), count = 1 << 8 * size;
    *codes = clq_vector_of(codes->dtype, count);
    maker->reads[place] = CLQ_NO_VALUE;
    void *table = clq_graph_allocate(fusion->graph, (size_t)clq_byte_count(codes), fusion->status);
    for (int i = 0; table && i < count; i++) {
        const int bits = i ^ clq_sign_bit_of(codes);
        if (size == 1) ((uint8_t *)table)[i] = (uint8_t)bits;
        if (size == 2) ((uint16_t *)table)[i] = (uint16_t)bits;
    }
    codes->host = table;
    return table != NULL;
}

static bool is_one_constant(const clq_node *node, int place) {
    const clq_tensor *operand = &node->arguments.operands[place];
    if (node->reads[place] || clq_count(operand) == 0) return false;
    int64_t low, high;
    clq_tensor_span(operand, &low, &high);
    return high - low == clq_item_size(operand);
}

/* Gives `lookup` the codes that all of the binary node's operands depend on, and each operand's
 * own lookup or NULL. False if there are no such codes. */
static bool find_common_codes(const clq_graph *graph, const clq_node *binary, clq_node *lookup,
                              const clq_node *behind[2]) {
    clq_tensor *common = &lookup->arguments.operands[X];
    for (int i = 0; i < 2; i++) {
        if (is_one_constant(binary, i)) continue;
        clq_tensor codes = binary->arguments.operands[i];
        behind[i] = lookup_behind(graph, binary, i, &codes);
        const int value = behind[i] ? behind[i]->reads[X] : binary->reads[i];
        if (clq_is_dense(&codes)) codes = clq_reshaped(&codes, &codes.shape);
        if (!value ||
            (lookup->reads[X] && (value != lookup->reads[X] || !clq_is_same_view(&codes, common))))
            return false;
        *common = codes;
        lookup->reads[X] = value;
    }
    return lookup->reads[X] && clq_shape_equal(&common->shape, &binary->results[0].shape);
}

bool clq_tabulate_binary(clq_fusion *fusion, int at) {
    const clq_node *binary = &fusion->graph->nodes[at], *behind[2] = {NULL, NULL};
    if (!clq_node_is(binary, "nn_binary")) return true;
    clq_node lookup = clq_node_of("nn_lookup", binary->label), maker = *binary;
    if (!find_common_codes(fusion->graph, binary, &lookup, behind)) return true;
    for (int i = 1; i >= 0; i--) {
        if (behind[i]) {
            clq_take_operand(&maker, i, behind[i], TABLE);
            if (!clq_join_labels(fusion, &lookup, behind[i]->label, lookup.label)) return false;
        } else if (is_one_constant(binary, i)) {
            maker.arguments.operands[i].shape.ndim = 0;
        } else if (!take_every_code(fusion, &maker, i)) {
            return false;
        }
    }
    return replace_by_lookup(fusion, at, &lookup, &maker);
}
