/* Any function of one code, as a table. */
#include "ops/chain/elementwise.h"
#include "ops/chain/stage.h"
#include "ops/nn/nn.h"
#include "plan/segments.h"

enum { X, TABLE };

static bool is_of_bytes(const clq_tensor *x, const clq_tensor *table) {
    return clq_item_size(x) == 1 && clq_item_size(table) == 1;
}

static bool plan_wide(clq_plan *plan, const clq_tensor *x, const clq_tensor *table,
                      const clq_tensor *result) {
    enum { CPU_SEGMENT = 16384, PER_ITEM = 4 };
    const int32_t sizes[2] = {clq_item_size(x), clq_item_size(table)},
                  sign_bit = clq_sign_bit_of(x);
    clq_launch launch = {.path = "nn/wide_lookup.cl"};
    clq_pass_bytes(&launch, x);
    clq_pass_bytes(&launch, table);
    clq_pass_bytes(&launch, result);
    clq_pass(&launch, sizes, sizeof sizes);
    clq_pass(&launch, &sign_bit, sizeof sign_bit);
    const int64_t segment =
        clq_plans_for_cpu(plan) ? CPU_SEGMENT : PER_ITEM * clq_natural_group(plan);
    return clq_plan_segments(plan, &launch, &(clq_segments){1, clq_count(x), segment, 1, PER_ITEM});
}

bool clq_plan_lookup(clq_plan *plan, const clq_tensor *x, const clq_tensor *table,
                     const clq_tensor *result) {
    if (!is_of_bytes(x, table)) return plan_wide(plan, x, table, result);
    clq_launch launch = {.path = "nn/lookup.cl"};
    clq_pass_codes(&launch, x);
    clq_pass_tensor(&launch, table);
    clq_pass_tensor(&launch, result);
    return clq_plan_vectors(plan, &launch, 1, clq_count(x));
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    results[0] = clq_tensor_of(operands[TABLE].dtype, &operands[X].shape);
    return clq_check_table(&operands[TABLE], operands[X].dtype, status);
}

static bool as_layer(const clq_variant *variant, const clq_arguments *arguments,
                     const clq_tensor *result, clq_layer *layer) {
    (void)variant;
    if (!is_of_bytes(&arguments->operands[X], result)) return false;
    layer->descriptor.kind = CLQ_ELEMENTWISE_LAYER;
    clq_describe_table(&arguments->operands[TABLE], layer);
    layer->constant_bytes = CLQ_TABLE_BYTES;
    layer->constant_parts = 1;
    if (!clq_describe_pieces(&arguments->operands[X], CLQ_PIECE, layer)) return false;
    layer->cycles = layer->descriptor.x.channels / 2;
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    return clq_plan_lookup(plan, &arguments->operands[X], &arguments->operands[TABLE], results);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_narrow(&arguments->operands[X], 0, window, 0);
}

const clq_operator clq_op_nn_lookup = {
    .name = "nn_lookup",
    .operands = {{"x", CLQ_FACTORS, CLQ_DENSE},
                 {"table", CLQ_FACTORS | CLQ_ONLY(CLQ_INT32), CLQ_DENSE}},
    .variants = &clq_only_portable,
    .elementwise = 1U << X,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
    .as_layer = as_layer,
};
