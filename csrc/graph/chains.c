#include "graph/chains.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/chain/dense.h"
#include "ops/chain/join.h"
#include "ops/chain/launches.h"
#include "ops/chain/variants.h"
#include "plan/placement.h"

enum { X, OTHER, FURTHER, SIDES = FURTHER + CLQ_FURTHER_PARTS };
enum { MOST_OPERANDS = CLQ_CHAIN_MEMORIES - CLQ_MAX_RESULTS };

/* A node as a layer. Each side is a view of an earlier member's result, or one of the chain's
 * operands, or absent. */
typedef struct {
    clq_layer layer;
    int values[SIDES], members[SIDES], operands[SIDES]; /* the last two are -1 for none */
    clq_tensor result;
} member;

typedef struct {
    member *members;
    int count;
    int delivered[CLQ_MAX_RESULTS], result_count;
} chain_details;

static clq_tensor *side_of(clq_layer *layer, int side) {
    return side == X ? &layer->x : side == OTHER ? &layer->other : &layer->further[side - FURTHER];
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    (void)status;
    const chain_details *details = arguments->details;
    for (int i = 0; i < details->result_count; i++)
        results[i] = details->members[details->delivered[i]].result;
    return true;
}

static bool add_member(clq_chain *chain, const clq_arguments *arguments, const member *each,
                       int *images, int number) {
    clq_layer layer = each->layer;
    int inputs[SIDES];
    for (int side = 0; side < SIDES; side++) {
        inputs[side] = each->members[side] < 0 ? CLQ_NO_IMAGE : images[each->members[side]];
        if (each->operands[side] >= 0)
            *side_of(&layer, side) = arguments->operands[each->operands[side]];
    }
    for (int i = 0; i < CLQ_SOURCE_COUNT; i++) {
        const clq_operand_form form = i == CLQ_SOURCE_WEIGHTS ? CLQ_STRIDED : CLQ_PARAMETER;
        if (!clq_place_arrival(chain->plan, &layer.sources[i], form, false)) return false;
    }
    images[number] = clq_chain_add(chain, &layer, (clq_layer_inputs){inputs[X], inputs[OTHER]},
                                   each->result.dtype);
    for (int side = FURTHER; side < SIDES && clq_is_given(side_of(&layer, side)); side++) {
        const clq_layer next = clq_join_further(&layer.descriptor, side_of(&layer, side));
        images[number] = clq_chain_add(
            chain, &next, (clq_layer_inputs){images[number], inputs[side]}, each->result.dtype);
        layer.descriptor = next.descriptor;
    }
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const chain_details *details = arguments->details;
    clq_chain chain = clq_chain_begin(plan, plan->variant, &details->members[0].layer);
    int *images = calloc((size_t)details->count, sizeof *images);
    bool ok = images || clq_out_of_memory(plan->status);
    for (int i = 0; ok && i < details->count; i++)
        ok = add_member(&chain, arguments, &details->members[i], images, i);
    for (int i = 0; ok && i < details->result_count; i++)
        clq_chain_deliver(&chain, images[details->delivered[i]], &results[i]);
    ok = ok && clq_plan_chain(&chain);
    clq_chain_release(&chain);
    free(images);
    return ok;
}

#define OPERAND(index) {"x" #index, CLQ_OPTIONAL | CLQ_ANY_DTYPE, CLQ_STRIDED}

static const clq_operator CHAIN = {
    .name = "chain",
    .operands = {OPERAND(0), OPERAND(1), OPERAND(2), OPERAND(3)},
    .variants = &clq_chain_variants,
    .check = check,
    .plan = plan_call,
};

/* A describer passes views on, so a buffer that stands for an operand shows where that went. */
static clq_buffer tags[CLQ_MAX_OPERANDS];

static bool describe(const clq_node *node, const clq_variant *variant, member *made) {
    if (!node->op->as_layer || node->variant_name || node->choice.rows) return false;
    clq_arguments arguments = node->arguments;
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        if (node->reads[i]) arguments.operands[i].buffer = &tags[i];
    }
    *made = (member){.result = node->results[0]};
    clq_layer *layer = &made->layer;
    if (!node->op->as_layer(variant, &arguments, &node->results[0], layer) ||
        !clq_chain_takes(layer))
        return false;
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        bool is_a_side = false;
        for (int side = 0; side < SIDES; side++) {
            if (side_of(layer, side)->buffer != &tags[i]) continue;
            side_of(layer, side)->buffer = NULL;
            made->values[side] = node->reads[i];
            is_a_side = true;
        }
        if (node->reads[i] && !is_a_side) return false;
    }
    return true;
}

typedef struct {
    clq_graph *graph;
    int *writers, *last_uses; /* nodes, by value. An output is used after the last node */
    member *members;          /* by node */
    bool *are_layers;
} survey;

/* Whether each image of the view lies within the same image of what it views. */
static bool keeps_images_apart(const clq_tensor *view, int64_t value_size) {
    const int64_t size = value_size / view->shape.size[0];
    clq_tensor image = *view;
    image.shape.size[0] = 1;
    int64_t low, high;
    clq_tensor_span(&image, &low, &high);
    return clq_item_size(view) == 1 && view->offset + low >= 0 && view->offset + high <= size &&
           (view->shape.size[0] == 1 || view->stride[0] == size);
}

/* Links a member to those from `first` on. False if it cannot follow them. */
static bool link_member(const survey *all, int first, int at, int *operand_count) {
    member *each = &all->members[at];
    if (!all->are_layers[at] ||
        each->layer.x.shape.size[0] != all->members[first].layer.x.shape.size[0]) {
        return false;
    }
    for (int side = 0; side < SIDES; side++) {
        const clq_tensor *view = side_of(&each->layer, side);
        const int value = each->values[side], writer = all->writers[value];
        each->members[side] = writer >= first ? writer - first : -1;
        each->operands[side] = writer < first && clq_is_given(view) ? (*operand_count)++ : -1;
        if (writer >= first && !keeps_images_apart(view, all->graph->sizes[value])) return false;
    }
    return *operand_count <= MOST_OPERANDS;
}

/* Of the nodes [first, end), those whose results are used later. False if they are too many. */
static bool find_results(const survey *all, int first, int end, chain_details *details) {
    details->result_count = 0;
    for (int at = first; at < end; at++) {
        if (all->last_uses[all->graph->nodes[at].writes[0]] < end) continue;
        if (details->result_count == CLQ_MAX_RESULTS) return false;
        details->delivered[details->result_count++] = at - first;
    }
    return true;
}

static chain_details longest_chain_from(const survey *all, int first) {
    int end = first, operand_count = 0;
    while (end < all->graph->node_count && link_member(all, first, end, &operand_count)) end++;
    chain_details details = {.members = &all->members[first]};
    while (!find_results(all, first, end, &details)) end--;
    details.count = end - first;
    return details;
}

static const char *labels_of(clq_graph *graph, int first, int count, clq_status *status) {
    size_t size = 1, used = 0;
    for (int at = first; at < first + count; at++) size += strlen(graph->nodes[at].label) + 1;
    char *text = clq_graph_allocate(graph, size, status);
    for (int at = first; text && at < first + count; at++)
        used += (size_t)snprintf(text + used, size - used, "%s\n", graph->nodes[at].label);
    return text;
}

static bool replace(clq_graph *graph, int first, const chain_details *found,
                    const clq_variant *variant, clq_status *status) {
    chain_details *details = clq_graph_allocate(graph, sizeof *details, status);
    if (!details) return false;
    *details = *found;
    clq_node node = {.op = &CHAIN,
                     .label = "chain",
                     .arguments.details = details,
                     .variant_name = variant->name,
                     .members = labels_of(graph, first, details->count, status)};
    if (!node.members) return false;
    for (int i = 0; i < details->result_count; i++)
        node.writes[i] = graph->nodes[first + details->delivered[i]].writes[0];
    for (int i = 0; i < details->count; i++) {
        member *each = &details->members[i];
        for (int side = 0; side < SIDES; side++) {
            if (each->operands[side] < 0) continue;
            node.arguments.operands[each->operands[side]] = *side_of(&each->layer, side);
            node.reads[each->operands[side]] = each->values[side];
        }
        graph->nodes[first + i].op = NULL;
    }
    graph->nodes[first] = node;
    return clq_node_check(&graph->nodes[first], status);
}

static void find_uses(const survey *all) {
    const clq_graph *graph = all->graph;
    for (int value = 0; value <= graph->value_count; value++) all->writers[value] = CLQ_NO_NODE;
    for (int at = 0; at < graph->node_count; at++) {
        const clq_node *node = &graph->nodes[at];
        for (int i = 0; i < CLQ_MAX_OPERANDS; i++) all->last_uses[node->reads[i]] = at;
        for (int i = 0; i < CLQ_MAX_RESULTS && node->writes[i]; i++)
            all->writers[node->writes[i]] = at;
    }
    for (int i = 0; i < graph->output_count; i++)
        all->last_uses[graph->outputs[i].value] = graph->node_count;
}

/* The product's kernels take seconds to build, so they must save this share of the layers' time. */
static const double WORTH_A_PROGRAM = 0.06;

/* Gives whether two neighbours are layers. */
static bool describe_all(const survey *all, const clq_variant *variant, const clq_device *device) {
    double cycles = 0, lost = 0;
    for (int at = 0; at < all->graph->node_count; at++) {
        const clq_layer *layer = &all->members[at].layer;
        all->are_layers[at] = describe(&all->graph->nodes[at], variant, &all->members[at]);
        if (!all->are_layers[at]) continue;
        cycles += (double)layer->cycles * (double)layer->x.shape.size[0];
        lost += clq_cycles_lost(layer, variant, device, true);
    }
    bool has_pair = false;
    for (int at = 0; at < all->graph->node_count; at++) {
        if (all->are_layers[at] && lost > WORTH_A_PROGRAM * cycles)
            all->are_layers[at] =
                clq_cycles_lost(&all->members[at].layer, variant, device, true) == 0;
        has_pair = has_pair || (at > 0 && all->are_layers[at] && all->are_layers[at - 1]);
    }
    return has_pair;
}

bool clq_form_chains(clq_graph *graph, clq_context *context, clq_status *status) {
    if (!context || context->device.kind != CLQ_CPU) return true;
    const size_t values = (size_t)graph->value_count + 1, nodes = (size_t)graph->node_count;
    const survey all = {graph, clq_graph_allocate(graph, values * sizeof(int), status),
                        clq_graph_allocate(graph, values * sizeof(int), status),
                        clq_graph_allocate(graph, nodes * sizeof(member), status),
                        clq_graph_allocate(graph, nodes * sizeof(bool), status)};
    if (!all.writers || !all.last_uses || !all.members || !all.are_layers) return false;
    /* Choosing a variant builds its program, so first see whether there is any use for one. */
    if (!describe_all(&all, clq_likely_chain_variant(context), &context->device)) return true;
    const clq_variant *variant = clq_chain_variant(context, NULL, status);
    (void)describe_all(&all, variant, &context->device);
    find_uses(&all);
    for (int first = 0; first < graph->node_count;) {
        const chain_details found = longest_chain_from(&all, first);
        if (found.count > 1 && !replace(graph, first, &found, variant, status)) return false;
        first += (int)clq_max(found.count, 1);
    }
    return true;
}
