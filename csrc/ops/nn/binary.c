/* Add, subtract and multiply, on codes that broadcast. */
#include <string.h>

#include "ops/chain/elementwise.h"
#include "ops/chain/stage.h"
#include "ops/common/checks.h"
#include "ops/epilogue/post_ops.h"
#include "ops/nn/nn.h"
#include "plan/copy.h"
#include "plan/segments.h"
#include "plan/streams.h"

enum { A, B };

/* Of kernels/nn/gpu_binary.cl. */
enum { WORD = 4, AT_ONCE = 4, WORD_AXES = 3, MOST_WORDS = 1 << 29 };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *a = &arguments->operands[A], *b = &arguments->operands[B];
    if (a->dtype != b->dtype) {
        return clq_fail(status, CLQ_TYPE_ERROR,
                        "a is %s but b is %s. Give them one type with nn.rescale",
                        clq_dtypes[a->dtype].name, clq_dtypes[b->dtype].name);
    }
    clq_shape shape;
    if (!clq_shape_broadcast(&a->shape, &b->shape, &shape)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "a has shape %s and b has shape %s, which do not broadcast",
                        clq_shape_text(&a->shape).text, clq_shape_text(&b->shape).text);
    }
    results[0] = clq_tensor_of(a->dtype, &shape);
    return true;
}

/* Of the axes after the first, those from this one on have all of an image's elements. */
static int first_varying_axis(const clq_tensor *view) {
    int axis = 1;
    while (axis < view->shape.ndim && (view->stride[axis] == 0 || view->shape.size[axis] == 1))
        axis++;
    return axis;
}

/* If b repeats within an image, as a factor for each channel does, one piece of it serves. Any
 * other broadcast is written out. */
static bool as_layer(const clq_variant *variant, const clq_arguments *arguments,
                     const clq_tensor *result, clq_layer *layer) {
    (void)variant;
    if (result->dtype == CLQ_INT16) return false;
    const clq_tensor *operands = arguments->operands;
    const int64_t method = arguments->options[CLQ_BINARY_METHOD].integer;
    clq_option rule[CLQ_BINARY_OPTION_COUNT];
    memcpy(rule, arguments->options, sizeof rule);
    const bool swaps =
        clq_count(&operands[A]) < clq_count(&operands[B]) && clq_swap_binary_operands(rule);
    const clq_tensor a = clq_broadcast_to(&operands[swaps ? B : A], &result->shape);
    clq_tensor b = clq_broadcast_to(&operands[swaps ? A : B], &result->shape);
    if (!clq_describe_pieces(&a, CLQ_PIECE, layer)) return false;
    clq_descriptor *row = &layer->descriptor;
    const int first = first_varying_axis(&b);
    const int64_t period = clq_shape_product(&b.shape, first, b.shape.ndim);
    if (period < row->x.channels && period <= 8 * (int64_t)CLQ_PIECE) {
        const int64_t copies = period < CLQ_PIECE / 4 ? CLQ_PIECE / period : 1;
        for (int axis = 1; axis < first; axis++) b.shape.size[axis] = 1;
        b.shape.size[first - 1] = copies;
        b.stride[first - 1] = 0;
        row->other_repeats = 1;
        (void)clq_describe_pieces(&a, copies * period, layer);
    }
    row->kind = CLQ_ELEMENTWISE_LAYER;
    clq_describe_rule(rule, result->dtype, layer);
    layer->other = b;
    layer->cycles = (int64_t)row->x.channels * (method < CLQ_PRODUCT ? 3 : 1);
    return true;
}

static bool is_in_words(const clq_tensor *view) {
    const int last = view->shape.ndim - 1;
    return clq_item_size(view) == 1 && last < WORD_AXES && view->stride[last] == 1 &&
           view->shape.size[last] % WORD == 0 && clq_is_aligned(view, WORD) &&
           clq_count(view) / WORD < MOST_WORDS;
}

/* An item takes several words only once the device is full. */
static bool plan_words(clq_plan *plan, const clq_tensor *a, const clq_tensor *b,
                       const clq_option *options, const clq_tensor *result) {
    const int last = a->shape.ndim - 1, group = clq_natural_group(plan);
    const int32_t count = (int32_t)(clq_count(a) / WORD);
    int32_t steps[4] = {0};
    for (int axis = 0; axis < last; axis++) {
        steps[axis + 2 - last] = (int32_t)(a->stride[axis] / WORD);
        steps[axis + 4 - last] = (int32_t)(b->stride[axis] / WORD);
    }
    clq_launch launch = {.path = "nn/gpu_binary.cl", .any_group = true};
    clq_define_lanes(plan, &launch, WORD);
    clq_define_known(plan, &launch, "BINARY_METHOD", (int)options[CLQ_BINARY_METHOD].integer);
    clq_pass_codes(&launch, a);
    clq_pass_tensor(&launch, b);
    clq_pass_tensor(&launch, result);
    clq_pass(&launch, steps, sizeof steps);
    clq_pass_divisor(&launch, a->shape.size[last] / WORD);
    clq_pass_divisor(&launch, last ? a->shape.size[last - 1] : 1);
    clq_pass(&launch, &count, sizeof count);
    clq_pass_binary_rule(&launch, options);
    const int64_t items =
        clq_max(clq_divide_up(count, AT_ONCE), clq_min(count, clq_resident_items(plan)));
    return clq_plan_launch(plan, &launch, clq_divide_up(items, group), group);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor a = clq_broadcast_to(&arguments->operands[A], &results[0].shape);
    clq_tensor b = clq_broadcast_to(&arguments->operands[B], &results[0].shape);
    clq_merge_axes(&a, &b);
    if (!clq_plans_for_cpu(plan) && is_in_words(&a) && is_in_words(&b) &&
        clq_is_aligned(results, WORD)) {
        return plan_words(plan, &a, &b, arguments->options, results);
    }
    const int last = a.shape.ndim - 1;
    clq_tensor outer;
    if (!clq_plan_axis_table(plan, &a, &b, last, &outer)) return false;

    const int64_t steps[] = {a.stride[last] / clq_item_size(&a),
                             b.stride[last] / clq_item_size(&b)};
    clq_launch launch = {.path = "nn/binary.cl"};
    clq_pass_codes(&launch, &a);
    clq_pass_tensor(&launch, &b);
    clq_pass_tensor(&launch, &results[0]);
    clq_pass(&launch, steps, sizeof steps);
    clq_pass_tensor(&launch, &outer);
    clq_pass_long(&launch, last);
    clq_pass_binary_rule(&launch, arguments->options);
    return clq_plan_vectors(plan, &launch, clq_shape_product(&a.shape, 0, last),
                            a.shape.size[last]);
}

const clq_operator clq_op_nn_binary = {
    .name = "nn_binary",
    .operands = {{"a", CLQ_FACTORS, CLQ_DENSE}, {"b", CLQ_FACTORS, CLQ_DENSE}},
    .options = {CLQ_BINARY_OPTIONS("")},
    .variants = &clq_only_portable,
    .elementwise = 1U << A | 1U << B,
    .check = check,
    .plan = plan_call,
    .narrow = clq_narrow_elementwise,
    .as_layer = as_layer,
};
