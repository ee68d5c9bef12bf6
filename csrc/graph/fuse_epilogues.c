/* The rules by which a product takes over the only node that reads its result. */
#include <string.h>

#include "graph/fuse_rules.h"
#include "ops/epilogue/epilogue.h"

static bool is_integer_product(const clq_node *node) {
    return clq_node_is(node, "conv2d") || clq_node_is(node, "matmul");
}

static bool has(const clq_node *node, const char *operand) {
    return clq_is_given(&node->arguments.operands[clq_operand_place(node, operand)]);
}

/* The node whose whole result this operand is, in order, if nothing else needs that result. */
static const clq_node *absorbing(const clq_graph *graph, const clq_node *node, int place) {
    const clq_tensor *view = &node->arguments.operands[place];
    const clq_node *source = clq_own_source_of(graph, node, place);
    const bool is_elementwise = clq_count(view) == clq_count(&node->results[0]);
    return is_elementwise && clq_graph_is_whole(graph, node->reads[place], view) ? source : NULL;
}

static const clq_node *integer_product_of(const clq_graph *graph, const clq_node *node, int place) {
    const clq_node *source = absorbing(graph, node, place);
    return is_integer_product(source) && !clq_may_overflow_int32(source) ? source : NULL;
}

/* The fused node stays where the product was, so that its inputs live no longer, unless it now
 * reads something that is made later. */
static bool absorb(clq_fusion *fusion, const clq_node *product, int at, clq_node *fused) {
    clq_graph *graph = fusion->graph;
    clq_node *reader = &graph->nodes[at];
    if (!clq_is_accepted(fused)) return true;
    if (!clq_join_labels(fusion, fused, product->label, reader->label)) return false;
    const int first = (int)(product - graph->nodes);
    bool moves = false;
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++)
        moves = moves || clq_graph_writer(graph, fused->reads[i]) > first;
    clq_replace_node(fusion, at, fused);
    if (!moves) graph->nodes[first] = *reader;
    graph->nodes[moves ? first : at].op = NULL;
    return true;
}

static void take_options(clq_node *node, const char *first, const clq_node *from, int count) {
    memcpy(clq_option_of(node, first), from->arguments.options, (size_t)count * sizeof(clq_option));
}

/* Whether a reader's last axis is what the product's parameters count as columns. */
static bool has_same_columns(const clq_node *product, const clq_tensor *view) {
    const bool is_convolution =
        clq_node_is(product, "conv2d") || clq_node_is(product, "conv2d_float");
    const bool columns_are_last =
        is_convolution ? !product->arguments.options[clq_option_place(product, "layout")].integer
                       : product->arguments.operands[1].shape.ndim > 1;
    return columns_are_last &&
           clq_shape_size(&view->shape, -1) == clq_shape_size(&product->results[0].shape, -1);
}

/* Those that docs/reference/arithmetic.md lets differ from one kernel to another. */
static bool is_transcendental(const clq_option *activation) {
    static const char *const NAMES[] = {"soft_relu", "elu",  "logistic", "tanh",
                                        "swish",     "gelu", "gelu_tanh"};
    for (int i = 0; i < CLQ_COUNT(NAMES); i++) {
        if (strcmp(clq_activations[activation->integer], NAMES[i]) == 0) return true;
    }
    return false;
}

bool clq_fuse_stage(clq_fusion *fusion, int at) {
    const clq_node *node = &fusion->graph->nodes[at];
    if (!clq_node_is(node, "requantize")) return true;
    const clq_node *product = integer_product_of(fusion->graph, node, 0);
    if (!product) return true;
    const clq_tensor *sums = &node->arguments.operands[0];
    clq_node fused = *product;
    for (int i = 0; i < CLQ_STAGE_OPERAND_COUNT; i++) {
        const bool lines_up =
            has_same_columns(product, sums) &&
            (i != CLQ_STAGE_ROW_SCALE || clq_shape_equal(&sums->shape, &product->results[0].shape));
        if (clq_count(&node->arguments.operands[1 + i]) > 1 && !lines_up) return true;
        clq_take_operand(&fused, clq_operand_place(product, "scale") + i, node, 1 + i);
    }
    take_options(&fused, "dtype", node, CLQ_STAGE_OPTION_COUNT);
    if (clq_option_of(&fused, "counts")->integer ||
        is_transcendental(clq_option_of(&fused, "activation"))) {
        return true;
    }
    return absorb(fusion, product, at, &fused);
}

/* The name of the operand that a product adds last of all, or NULL. */
static const char *addend_of(const clq_node *product) {
    if (is_integer_product(product)) return clq_may_overflow_int32(product) ? NULL : "float_bias";
    return clq_node_is(product, "gemm")           ? "c"
           : clq_node_is(product, "conv2d_float") ? "bias"
                                                  : NULL;
}

/* An epilogue adds in float32 and then rounds, so a narrower type would lose one of two roundings.
 */
bool clq_fuse_bias(clq_fusion *fusion, int at) {
    const clq_node *node = &fusion->graph->nodes[at];
    if (!clq_node_is(node, "accumulate_biases") || node->results[0].dtype != CLQ_FLOAT32)
        return true;
    const clq_node *product = absorbing(fusion->graph, node, 0);
    const char *addend = product ? addend_of(product) : NULL;
    if (!addend || has(product, addend) || !has_same_columns(product, &node->results[0]))
        return true;
    clq_node fused = *product;
    if (clq_option_of(&fused, "activation")->integer) return true;
    if (!is_integer_product(product)) *clq_option_of(&fused, "beta") = (clq_option){true, 0, 1};
    clq_take_operand(&fused, clq_operand_place(product, addend), node, 1);
    return absorb(fusion, product, at, &fused);
}

/* The product behind one of a binary node's operands, with the other as its residual. */
static bool with_residual(const clq_node *product, const clq_node *binary, int place,
                          clq_node *fused) {
    if (!product || has(product, "residual") || has(product, "table")) return false;
    *fused = *product;
    const int residual_place = clq_operand_place(product, "residual");
    clq_take_operand(fused, residual_place, binary, 1 - place);
    clq_tensor *residual = &fused->arguments.operands[residual_place];
    if (clq_count(residual) != clq_count(&binary->results[0])) return false;
    if (clq_is_dense(residual)) *residual = clq_reshaped(residual, &product->results[0].shape);
    take_options(fused, "residual_a_multiplier", binary, CLQ_BINARY_OPTION_COUNT);
    return place == 0 || clq_swap_binary_operands(clq_option_of(fused, "residual_a_multiplier"));
}

/* Of two products, the later one need not move. */
bool clq_fuse_residual(clq_fusion *fusion, int at) {
    const clq_graph *graph = fusion->graph;
    const clq_node *node = &graph->nodes[at];
    if (!clq_node_is(node, "nn_binary")) return true;
    const int later =
        clq_graph_writer(graph, node->reads[1]) > clq_graph_writer(graph, node->reads[0]);
    for (int i = 0; i < 2; i++) {
        const clq_node *product = integer_product_of(graph, node, later ^ i);
        clq_node fused;
        if (with_residual(product, node, later ^ i, &fused))
            return absorb(fusion, product, at, &fused);
    }
    return true;
}

bool clq_fuse_table(clq_fusion *fusion, int at) {
    const clq_node *node = &fusion->graph->nodes[at];
    if (!clq_node_is(node, "nn_lookup")) return true;
    const clq_node *product = integer_product_of(fusion->graph, node, 0);
    if (!product || has(product, "table")) return true;
    clq_node fused = *product;
    clq_take_operand(&fused, clq_operand_place(product, "table"), node, 1);
    return absorb(fusion, product, at, &fused);
}
