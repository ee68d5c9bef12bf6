/* The rules that remove copies. A copy that no strides can replace moves on past elementwise nodes,
 * where it may meet the one that undoes it. */
#include "graph/fuse_rules.h"
#include "ops/conv/convolution.h"
#include "plan/launch.h"

enum { X };

static bool is_copy(const clq_node *node) {
    if (!clq_node_is(node, "nn_concatenate")) return clq_node_is(node, "copy");
    for (int i = X + 1; i < CLQ_MAX_OPERANDS; i++) {
        if (clq_is_given(&node->arguments.operands[i])) return false;
    }
    return true;
}

/* Replaces node `at` by `turned`, whose result has its axes in `order`, and a transpose back. */
static bool replace_by_turned(clq_fusion *fusion, int at, const clq_node *turned,
                              const int *order) {
    clq_node back = clq_node_of("nn_concatenate", "nn.transpose");
    if (!clq_insert_source(fusion, at, turned, &back, X)) return false;
    clq_tensor *x = &back.arguments.operands[X];
    int inverse[CLQ_MAX_DIMS];
    for (int axis = 0; axis < x->shape.ndim; axis++) inverse[order[axis]] = axis;
    *x = clq_permuted(x, inverse);
    if (!clq_node_check(&back, fusion->status)) return false;
    clq_replace_node(fusion, at + 1, &back);
    return true;
}

bool clq_put_channels_last(clq_fusion *fusion, int at) {
    static const int ORDER[] = {0, 2, 3, 1};
    const clq_node *node = &fusion->graph->nodes[at];
    if (!clq_node_is(node, "conv2d") || !node->arguments.options[CLQ_CONV_LAYOUT].integer)
        return true;
    const clq_convolution convolution = clq_convolution_of(&node->arguments);
    clq_node turned = *node;
    turned.arguments.operands[X] = convolution.x;
    turned.arguments.operands[X + 1] = convolution.w;
    turned.arguments.options[CLQ_CONV_LAYOUT].integer = 0;
    return replace_by_turned(fusion, at, &turned, ORDER);
}

bool clq_delay_transpose(clq_fusion *fusion, int at) {
    const clq_node *node = &fusion->graph->nodes[at];
    const int count = clq_node_is(node, "nn_binary") ? 2 : clq_node_is(node, "nn_lookup");
    const clq_tensor *operands = node->arguments.operands;
    if (count == 0 || clq_is_dense(&operands[X])) return true;
    int order[CLQ_MAX_DIMS];
    clq_memory_order(&operands[X], order);
    clq_node turned = *node;
    for (int i = 0; i < count; i++) {
        if (!clq_shape_equal(&operands[i].shape, &node->results[0].shape)) return true;
        turned.arguments.operands[i] = clq_permuted(&operands[i], order);
        if (!clq_is_dense(&turned.arguments.operands[i])) return true;
    }
    return replace_by_turned(fusion, at, &turned, order);
}

/* The order of a float sum may depend on strides and alignment, and a node that works in place
 * may reach beyond its view. */
static bool is_alike_to(const clq_node *reader, int place, const clq_tensor *view) {
    if (is_copy(reader) || clq_is_same_view(view, &reader->arguments.operands[place])) return true;
    return clq_dtypes[view->dtype].kind != 'f' && reader->op->operands[place].form != CLQ_INITIAL;
}

/* A reader may make a dense copy of its own, so several of them had better share this one. */
static bool read_through(const clq_graph *graph, int *value, clq_tensor *view, bool only_moves) {
    const int at = clq_graph_writer(graph, *value);
    if (at == CLQ_NO_NODE || !is_copy(&graph->nodes[at])) return false;
    const clq_node *copy = &graph->nodes[at];
    if (!copy->reads[X] || copy->results[0].dtype != view->dtype ||
        !clq_view_through(view, &copy->arguments.operands[X])) {
        return false;
    }
    const bool pays = only_moves || clq_is_dense(view) || clq_graph_use_count(graph, *value) == 1;
    *value = copy->reads[X];
    return pays;
}

/* An output that is all of a copy is written by it, which is as good as it gets unless the copy
 * changes nothing. */
static void give_source_of(clq_fusion *fusion, const clq_node *copy) {
    clq_graph *graph = fusion->graph;
    const clq_tensor *x = &copy->arguments.operands[X];
    if (!clq_graph_is_whole(graph, copy->reads[X], x) || x->dtype != copy->results[0].dtype) return;
    for (int i = 0; i < graph->output_count; i++) {
        if (graph->outputs[i].value != copy->writes[0]) continue;
        graph->outputs[i].value = copy->reads[X];
        fusion->rewrites++;
    }
}

bool clq_read_through_copies(clq_fusion *fusion, int at) {
    const clq_node *node = &fusion->graph->nodes[at];
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        if (!node->reads[i]) continue;
        clq_node reader = *node;
        clq_tensor *view = &reader.arguments.operands[i];
        if (read_through(fusion->graph, &reader.reads[i], view, is_copy(node)) &&
            is_alike_to(node, i, view) && clq_is_accepted(&reader)) {
            clq_replace_node(fusion, at, &reader);
        }
    }
    if (is_copy(node)) give_source_of(fusion, node);
    return true;
}

typedef struct {
    int64_t before[2], after[2];
} margins;

/* False unless the operand is one code that is known now. An absent one is 0. */
static bool read_code(const clq_node *node, const char *name, int64_t *code) {
    const clq_tensor *operand = &node->arguments.operands[clq_operand_place(node, name)];
    const uint64_t bits = operand->host ? clq_scalar_bits(operand) : 0;
    const uint64_t sign = operand->dtype == CLQ_INT8    ? 0x80
                          : operand->dtype == CLQ_INT16 ? 0x8000
                                                        : 0;
    *code = (int64_t)(bits ^ sign) - (int64_t)sign;
    return operand->host || !clq_is_given(operand);
}

/* Turns an image that views all of a pad's result, in any order of axes, into a view of the pad's
 * x. False unless only the image's height and width have margins. */
static bool unpad(const clq_node *pad, clq_tensor *image, margins *found) {
    const clq_tensor *x = &pad->arguments.operands[X], *padded = &pad->results[0];
    int order[CLQ_MAX_DIMS];
    clq_memory_order(image, order);
    const clq_tensor in_order = clq_permuted(image, order);
    if (!pad->reads[X] || clq_count(x) == 0 || !clq_is_dense(&in_order) ||
        clq_count(image) != clq_count(padded)) {
        return false;
    }
    clq_shape inner = image->shape;
    for (int axis = 0; axis < x->shape.ndim; axis++) {
        const int64_t size = padded->shape.size[axis], added = size - x->shape.size[axis];
        if (added == 0) continue;
        const int side = image->shape.size[1] == 1 || image->stride[1] != padded->stride[axis];
        if (image->shape.size[1 + side] != size || image->stride[1 + side] != padded->stride[axis])
            return false;
        found->before[side] = pad->arguments.options[axis].integer;
        found->after[side] = added - found->before[side];
        inner.size[1 + side] -= added;
    }
    clq_tensor extended = *x;
    extended.shape = padded->shape;
    image->shape = inner;
    return clq_view_through(image, &extended);
}

static void add_margins(clq_option *before, clq_option *after, const margins *added) {
    for (int side = 0; side < 2; side++) {
        before[side] = (clq_option){true, before[side].integer + added->before[side], 0};
        after[side] = (clq_option){true, after[side].integer + added->after[side], 0};
    }
}

/* "same" depends on the image's size, which is about to change. */
static void spell_out_padding(clq_arguments *arguments) {
    const clq_convolution convolution = clq_convolution_of(arguments);
    clq_option *options = arguments->options;
    for (int side = 0; side < 2 && options[CLQ_CONV_SAME].integer; side++) {
        const int64_t reached =
            (convolution.pixels.size[1 + side] - 1) * convolution.stride[side] +
            (convolution.w.shape.size[1 + side] - 1) * convolution.dilation[side] + 1;
        const int64_t total = clq_max(reached - convolution.x.shape.size[1 + side], 0);
        options[CLQ_CONV_BEFORE + side].integer = convolution.before[side];
        options[CLQ_CONV_AFTER + side].integer = total - convolution.before[side];
    }
    options[CLQ_CONV_SAME].integer = 0;
}

/* A convolution's padding holds x's zero point. A pool's takes no part, which is the same only for
 * a maximum, and only for a value that the clamp would raise anyway. */
static bool take_margins(clq_node *node, int64_t value, const margins *added) {
    if (clq_node_is(node, "nn_pool")) {
        add_margins(clq_option_of(node, "top"), clq_option_of(node, "bottom"), added);
        return !clq_option_of(node, "averages")->integer &&
               value <= clq_option_of(node, "low")->integer;
    }
    clq_option *options = node->arguments.options;
    spell_out_padding(&node->arguments);
    add_margins(&options[CLQ_CONV_BEFORE], &options[CLQ_CONV_AFTER], added);
    int64_t zero_point;
    return read_code(node, "x_zero_point", &zero_point) && value == zero_point &&
           !options[CLQ_CONV_LAYOUT].integer && !clq_may_overflow_int32(node);
}

bool clq_fuse_pad(clq_fusion *fusion, int at) {
    const clq_node *node = &fusion->graph->nodes[at];
    if (!clq_node_is(node, "conv2d") && !clq_node_is(node, "nn_pool")) return true;
    const clq_node *pad = clq_source_of(fusion->graph, node, X);
    if (!clq_node_is(pad, "nn_pad")) return true;
    clq_node fused = *node;
    clq_tensor image = node->arguments.operands[X];
    margins added = {0};
    int64_t value;
    if (!read_code(pad, "value", &value) || !unpad(pad, &image, &added) ||
        !take_margins(&fused, value, &added)) {
        return true;
    }
    fused.arguments.operands[X] = image;
    fused.reads[X] = pad->reads[X];
    if (!clq_is_accepted(&fused)) return true;
    if (!clq_join_labels(fusion, &fused, pad->label, node->label)) return false;
    clq_replace_node(fusion, at, &fused);
    return true;
}
