/* Non-maximum suppression. For scores [B, C, N] and boxes [B, N, 4], it gives the places of each
 * row's `count` best boxes, in order, and then -1 once none is left. */
#include "plan/operator.h"
#include "plan/segments.h"

enum { SCORES, BOXES };
enum { COUNT, LEAST_SCORE, MOST_OVERLAP };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *boxes = &arguments->operands[BOXES];
    const clq_shape *scores = &arguments->operands[SCORES].shape;
    const int64_t count = arguments->options[COUNT].integer, length = clq_shape_size(scores, -1);
    const clq_shape corners = {3, {clq_shape_size(scores, -3), length, 4}};
    if (scores->ndim != 3 || length > INT32_MAX || count < 0 ||
        (clq_is_given(boxes) && !clq_shape_equal(&boxes->shape, &corners))) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "scores must be [B, C, N], boxes [B, N, 4] and count 0 or more");
    }
    results[0] =
        clq_tensor_of(CLQ_INT32, &(clq_shape){3, {scores->size[0], scores->size[1], count}});
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *scores = &arguments->operands[SCORES];
    const clq_option *options = arguments->options;
    const int64_t *size = scores->shape.size;
    clq_tensor is_left = clq_tensor_of(CLQ_UINT8, &scores->shape);
    if (!clq_plan_allocate(plan, &is_left)) return false;
    const float limits[] = {(float)options[LEAST_SCORE].floating,
                            (float)options[MOST_OVERLAP].floating};
    clq_launch launch = {.path = "tflite/suppress.cl"};
    clq_pass_tensor(&launch, scores);
    clq_pass_tensor(&launch, &arguments->operands[BOXES]);
    clq_pass_tensor(&launch, &is_left);
    clq_pass_tensor(&launch, results);
    clq_pass_long(&launch, options[COUNT].integer);
    clq_pass_long(&launch, size[1]);
    clq_pass(&launch, limits, sizeof limits);
    const clq_segments rows = {size[0] * size[1], size[2], clq_max(size[2], 1), 1, 1};
    return clq_plan_segments(plan, &launch, &rows);
}

const clq_operator clq_op_suppress = {
    .name = "suppress",
    .operands =
        {
            {"scores", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"boxes", CLQ_ONLY(CLQ_FLOAT32) | CLQ_OPTIONAL, CLQ_DENSE},
        },
    .options = {CLQ_INTEGER_OPTION("count"), CLQ_FLOATING_OPTION("least_score"),
                CLQ_FLOATING_OPTION("most_overlap")},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
};
