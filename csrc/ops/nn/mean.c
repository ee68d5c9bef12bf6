/* The mean over any axes: the sums of columns, and a kernel that scales them. */
#include "ops/epilogue/requantize.h"
#include "ops/nn/gpu_windows.h"
#include "ops/nn/nn.h"
#include "ops/reduce/sums.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { AXES, KEEPDIMS, FIXED_POINT, SCALE = FIXED_POINT + 4, OFFSET };

static bool is_summed(const clq_arguments *arguments, int axis) {
    return axis < 64 && ((uint64_t)arguments->options[AXES].integer >> axis & 1U);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *x = &arguments->operands[0];
    clq_shape shape = {0};
    int64_t count = 1;
    for (int axis = 0; axis < x->shape.ndim; axis++) {
        if (!is_summed(arguments, axis)) {
            shape.size[shape.ndim++] = x->shape.size[axis];
            continue;
        }
        count = clq_times(count, x->shape.size[axis]);
        if (arguments->options[KEEPDIMS].integer) shape.size[shape.ndim++] = 1;
    }
    results[0] = clq_tensor_of(x->dtype, &shape);
    return (count > 0 && count <= CLQ_MOST_ADDENDS) ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "a mean must be of 1 to 2**23 values, but x has shape %s. Choose other axes",
                    clq_shape_text(&x->shape).text);
}

/* Gives x the shape [batches, addends, columns], with the summed axes moved up to the last of
 * them. That costs a copy only if they are not neighbours or x is not dense. */
static bool plan_matrices(clq_plan *plan, const clq_arguments *arguments, clq_tensor *matrices) {
    const clq_tensor *x = &arguments->operands[0];
    int end = x->shape.ndim, placed = 0;
    while (end > 0 && !is_summed(arguments, end - 1)) end--;
    clq_shape shape = {3, {1, 1, 1}};
    *matrices = *x;
    for (int group = 0; group < 3; group++) {
        for (int axis = 0; axis < x->shape.ndim; axis++) {
            if (group != (axis >= end ? 2 : is_summed(arguments, axis))) continue;
            shape.size[group] *= x->shape.size[axis];
            matrices->shape.size[placed] = x->shape.size[axis];
            matrices->stride[placed++] = x->stride[axis];
        }
    }
    if (!clq_plan_dense(plan, matrices, x->dtype)) return false;
    *matrices = clq_reshaped(matrices, &shape);
    return true;
}

static clq_pooling pooling_of(const clq_option *options) {
    clq_pooling pool = {
        CLQ_MEAN, .floating = {(float)options[SCALE].floating, (float)options[OFFSET].floating}};
    for (int i = 0; i < 4; i++) pool.fixed[i] = (int)options[FIXED_POINT + i].integer;
    return pool;
}

/* A mean over neighbouring axes is a pool whose window is a whole row of [outer, addends, columns].
 * A few columns would leave most of each line unused. */
static bool as_layer(const clq_variant *variant, const clq_arguments *arguments,
                     const clq_tensor *result, clq_layer *layer) {
    (void)variant;
    const clq_tensor *x = &arguments->operands[0];
    int first = 0;
    while (first < x->shape.ndim && !is_summed(arguments, first)) first++;
    int end = first;
    while (end < x->shape.ndim && is_summed(arguments, end)) end++;
    if (first == 0) return false;
    const int64_t image[3] = {clq_shape_product(&x->shape, 1, first),
                              clq_shape_product(&x->shape, first, end),
                              clq_shape_product(&x->shape, end, x->shape.ndim)};
    const int64_t pooled[3] = {image[0], 1, image[2]};
    if (image[2] < 8 || clq_count(result) != x->shape.size[0] * image[0] * image[2]) return false;
    clq_descriptor *row = &layer->descriptor;
    row->taps = (clq_taps){.size = {1, (int)image[1]}, .stride = {1, 1}};
    row->pool = pooling_of(arguments->options);
    const int least = -clq_sign_bit(x->dtype);
    return clq_describe_pool(x, image, pooled, least, least + UINT8_MAX, layer);
}

/* Each matrix is an image of one row, and the window is all of it. */
static clq_windows windows_of(const clq_option *options, const clq_tensor *matrices,
                              const clq_tensor *result) {
    const int64_t *size = matrices->shape.size;
    const int32_t low = -clq_sign_bit(result->dtype);
    return (clq_windows){
        .x = clq_reshaped(matrices, &(clq_shape){4, {size[0], 1, size[1], size[2]}}),
        .result = clq_reshaped(result, &(clq_shape){4, {size[0], 1, 1, size[2]}}),
        .size = {1, size[1]},
        .pool = pooling_of(options),
        .low = low,
        .high = low + UINT8_MAX,
    };
}

/* The sums of int16 codes have 64 bits, and go through the output stage "double". */
static bool plan_wide(clq_plan *plan, const clq_pooling *pool, const clq_tensor *matrices,
                      const clq_tensor *result) {
    const int64_t *size = matrices->shape.size;
    clq_tensor sums = clq_vector_of(CLQ_INT64, clq_count(result));
    if (!clq_plan_allocate(plan, &sums)) return false;
    clq_launch launch = {.path = "nn/wide_sums.cl"};
    clq_pass_tensor(&launch, matrices);
    clq_pass_tensor(&launch, &sums);
    clq_pass_long(&launch, size[2]);
    int32_t multiplier = pool->fixed[0], shift = pool->fixed[1];
    clq_tensor operands[CLQ_STAGE_OPERAND_COUNT] = {
        [CLQ_STAGE_MULTIPLIER] = {.dtype = CLQ_INT32, .host = (char *)&multiplier},
        [CLQ_STAGE_SHIFT] = {.dtype = CLQ_INT32, .host = (char *)&shift}};
    const clq_option options[CLQ_STAGE_OPTION_COUNT] = {
        {true, CLQ_INT16, 0}, {true, 0, 0}, {0}, {true, INT16_MIN, 0}, {true, INT16_MAX, 0}};
    const clq_output output = {
        {operands, options}, .result = *result, .columns = clq_count(result), .wide_bits = 64};
    return clq_plan_segments(plan, &launch,
                             &(clq_segments){clq_count(result), size[1], size[1], 1, 16}) &&
           clq_plan_wide_requantize(plan, &sums, 1, &output);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_option *options = arguments->options;
    clq_tensor matrices, sums = clq_vector_of(CLQ_INT32, clq_count(&results[0]));
    if (!plan_matrices(plan, arguments, &matrices)) return false;
    const clq_windows windows = windows_of(options, &matrices, &results[0]);
    if (matrices.dtype == CLQ_INT16) return plan_wide(plan, &windows.pool, &matrices, results);
    if (clq_suit_gpu_windows(plan, &windows)) return clq_plan_gpu_windows(plan, &windows);
    if (!clq_plan_allocate(plan, &sums) || !clq_plan_column_sums(plan, &matrices, &sums))
        return false;
    clq_launch launch = {.path = "nn/mean.cl"};
    clq_pass_tensor(&launch, &sums);
    clq_pass_codes(&launch, &results[0]);
    clq_pass(&launch, windows.pool.fixed, sizeof windows.pool.fixed);
    clq_pass(&launch, windows.pool.floating, sizeof windows.pool.floating);
    return clq_plan_vectors(plan, &launch, 1, clq_count(&sums));
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_tensor *x = &arguments->operands[0];
    for (int axis = 0, place = 0; axis < x->shape.ndim; axis++) {
        const bool kept = !is_summed(arguments, axis);
        if (kept) clq_cut(x, axis, window->start[place], window->stop[place]);
        place += kept || arguments->options[KEEPDIMS].integer;
    }
}

const clq_operator clq_op_nn_mean = {
    .name = "nn_mean",
    .operands = {{"x", CLQ_FACTORS, CLQ_STRIDED}},
    .options = {CLQ_INTEGER_OPTION("axes"), /* a bit for each */
                CLQ_INTEGER_OPTION("keepdims"), CLQ_INTEGER_OPTION("multiplier"),
                CLQ_INTEGER_OPTION("shift"), CLQ_INTEGER_OPTION("zero_sum"),
                CLQ_INTEGER_OPTION("zero_point"), CLQ_FLOATING_OPTION("scale"),
                CLQ_FLOATING_OPTION("offset")},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
    .as_layer = as_layer,
};
