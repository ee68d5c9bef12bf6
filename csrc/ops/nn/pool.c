/* Average and max pooling of [N, H, W, C] codes. */
#include <inttypes.h>

#include "ops/nn/gpu_windows.h"
#include "ops/nn/nn.h"
#include "plan/segments.h"

/* The first four are pairs, (vertical, horizontal). */
enum { SIZE = 0, STRIDE = 2, BEFORE = 4, AFTER = 6, LIMITS = 8, AVERAGES = 10 };
enum { COUNT = AVERAGES + 1, ZERO_SUM, ZERO_POINT, SCALE, OUT_SCALE };

enum { MOST_WIDE_ADDENDS = 65535 };

static bool check_side(const clq_option *side, int64_t length, const char *name, int64_t *pooled,
                       clq_status *status) {
    const int64_t size = side[SIZE].integer, stride = side[STRIDE].integer;
    const int64_t before = side[BEFORE].integer, after = side[AFTER].integer;
    if (clq_min(size, stride) < 1 || clq_max(size, stride) > CLQ_MOST_ADDENDS) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "size and stride must be from 1 to 2**23, not %" PRId64 " and %" PRId64,
                        size, stride);
    }
    if (clq_min(before, after) < 0 || clq_max(before, after) >= size) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "padding must be from 0 to %" PRId64
                        ", so that no window is all padding, but is (%" PRId64 ", %" PRId64 ")",
                        size - 1, before, after);
    }
    if (length == 0 || before + length + after < size) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "x has a %s of %" PRId64 ", too little for a window of %" PRId64
                        ". x is [N, H, W, C]; use a smaller size or more padding",
                        name, length, size);
    }
    *pooled = (before + length + after - size) / stride + 1;
    return true;
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *x = &arguments->operands[0];
    const clq_option *options = arguments->options;
    if (x->shape.ndim != 4) {
        return clq_fail(status, CLQ_VALUE_ERROR, "x must have shape [N, H, W, C], not %s",
                        clq_shape_text(&x->shape).text);
    }
    clq_shape shape = x->shape;
    if (!check_side(&options[0], x->shape.size[1], "height", &shape.size[1], status) ||
        !check_side(&options[1], x->shape.size[2], "width", &shape.size[2], status)) {
        return false;
    }
    results[0] = clq_tensor_of(x->dtype, &shape);
    const int64_t area = options[SIZE].integer * options[SIZE + 1].integer;
    if (x->dtype == CLQ_INT16 && options[AVERAGES].integer && area > MOST_WIDE_ADDENDS) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "an average of int16 codes has 65535 pixels at most. Use nn.mean");
    }
    return area <= CLQ_MOST_ADDENDS ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "a window has 2**23 pixels at most. Pool in two steps");
}

static void pass_pair(clq_launch *launch, const clq_option *first) {
    const int64_t pair[] = {first[0].integer, first[1].integer};
    clq_pass(launch, pair, sizeof pair);
}

static clq_pooling pooling_of(const clq_option *options) {
    return (clq_pooling){(int)options[AVERAGES].integer,
                         {(int)options[COUNT].integer, 0, (int)options[ZERO_SUM].integer,
                          (int)options[ZERO_POINT].integer},
                         {(float)options[SCALE].floating, (float)options[OUT_SCALE].floating}};
}

static bool as_layer(const clq_variant *variant, const clq_arguments *arguments,
                     const clq_tensor *result, clq_layer *layer) {
    (void)variant;
    const clq_tensor *x = &arguments->operands[0];
    const clq_option *options = arguments->options;
    clq_descriptor *row = &layer->descriptor;
    for (int side = 0; side < 2; side++) {
        row->taps.size[side] = (int)options[SIZE + side].integer;
        row->taps.stride[side] = (int)options[STRIDE + side].integer;
        row->taps.before[side] = (int)options[BEFORE + side].integer;
    }
    row->pool = pooling_of(options);
    return row->pool.method != CLQ_FLOAT_AVERAGE &&
           clq_describe_pool(x, &x->shape.size[1], &result->shape.size[1], options[LIMITS].integer,
                             options[LIMITS + 1].integer, layer);
}

static clq_windows windows_of(const clq_arguments *arguments, const clq_tensor *result) {
    const clq_option *options = arguments->options;
    clq_windows windows = {.x = arguments->operands[0],
                           .result = *result,
                           .pool = pooling_of(options),
                           .low = (int32_t)options[LIMITS].integer,
                           .high = (int32_t)options[LIMITS + 1].integer};
    for (int side = 0; side < 2; side++) {
        windows.size[side] = options[SIZE + side].integer;
        windows.stride[side] = options[STRIDE + side].integer;
        windows.before[side] = options[BEFORE + side].integer;
    }
    return windows;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *x = &arguments->operands[0];
    const clq_option *options = arguments->options;
    const clq_windows windows = windows_of(arguments, &results[0]);
    if (clq_suit_gpu_windows(plan, &windows)) return clq_plan_gpu_windows(plan, &windows);
    clq_launch launch = {.path = "nn/pool.cl"};
    clq_pass_codes(&launch, x);
    clq_pass_tensor(&launch, &results[0]);
    clq_pass(&launch, &x->shape.size[1], 2 * sizeof(int64_t));
    clq_pass(&launch, &results[0].shape.size[1], 2 * sizeof(int64_t));
    pass_pair(&launch, &options[SIZE]);
    pass_pair(&launch, &options[STRIDE]);
    pass_pair(&launch, &options[BEFORE]);
    pass_pair(&launch, &options[LIMITS]);
    clq_pass_pooling(&launch, &windows.pool);
    return clq_plan_vectors(plan, &launch, clq_shape_product(&results[0].shape, 0, 3),
                            x->shape.size[3]);
}

/* The images stay whole, and the padding, which may turn negative, says where to begin. */
static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_option *options = arguments->options;
    clq_cut(&arguments->operands[0], 0, window->start[0], window->stop[0]);
    clq_narrow_columns(&arguments->operands[0], window);
    for (int side = 0; side < 2; side++) {
        options[BEFORE + side].integer -= window->start[1 + side] * options[STRIDE + side].integer;
    }
}

#define PAIR(vertical, horizontal) CLQ_INTEGER_OPTION(vertical), CLQ_INTEGER_OPTION(horizontal)

const clq_operator clq_op_nn_pool = {
    .name = "nn_pool",
    .operands = {{"x", CLQ_FACTORS, CLQ_DENSE}},
    .options = {PAIR("height", "width"), PAIR("row_stride", "column_stride"), PAIR("top", "left"),
                PAIR("bottom", "right"), PAIR("low", "high"), CLQ_INTEGER_OPTION("averages"),
                CLQ_INTEGER_OPTION("count"), PAIR("zero_sum", "zero_point"),
                CLQ_FLOATING_OPTION("scale"), CLQ_FLOATING_OPTION("out_scale")},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
    .as_layer = as_layer,
};
