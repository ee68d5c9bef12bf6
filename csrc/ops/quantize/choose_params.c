#include "ops/quantize/channels.h"
#include "ops/reduce/reduction.h"

enum { DTYPE = CLQ_CHANNEL_OPTION_COUNT, LOW, HIGH, SYMMETRIC, MUST_BE_FINITE, ANY_SCALE };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    clq_channels channels;
    if (!clq_channels_of(&arguments->operands[0].shape, arguments->options, &channels, status)) {
        return false;
    }
    results[0] = clq_tensor_of(CLQ_FLOAT32, &channels.parameters);
    results[1] = clq_tensor_of((clq_dtype)arguments->options[DTYPE].integer, &channels.parameters);
    return true;
}

/* A group is a segment, so each partial is an output. */
static bool plan_group_ranges(clq_plan *plan, const clq_tensor *x, const clq_channels *layout,
                              clq_partials *ranges) {
    const clq_reduction groups = {.along_rows = layout->inner == 1,
                                  .batches = layout->outer,
                                  .lines = layout->inner,
                                  .length = layout->channels,
                                  .segment_length = layout->group_size};
    if (!clq_plan_ranges(plan, x, groups, ranges)) return false;
    ranges->before = ranges->count = ranges->after = 1;
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *x = &arguments->operands[0];
    const clq_option *options = arguments->options;
    clq_channels channels;
    clq_partials ranges;
    clq_tensor not_finite = {0};
    if (!clq_channels_of(&x->shape, options, &channels, plan->status)) return false;
    if (!(channels.group_size ? plan_group_ranges : clq_plan_channel_ranges)(plan, x, &channels,
                                                                             &ranges)) {
        return false;
    }
    if (options[MUST_BE_FINITE].integer && !clq_plan_flag(plan, &not_finite)) return false;

    clq_launch launch = {.path = "quantize/choose_params.cl"};
    clq_define_type(&launch, "CODE", results[1].dtype);
    clq_pass_tensor(&launch, &results[0]);
    clq_pass_tensor(&launch, &results[1]);
    clq_pass_tensor(&launch, &not_finite);
    clq_pass_long(&launch, options[LOW].integer);
    clq_pass_long(&launch, options[HIGH].integer);
    clq_pass_long(&launch, options[SYMMETRIC].integer);
    clq_pass_long(&launch, options[ANY_SCALE].integer);
    if (!clq_plan_fold(plan, &launch, &ranges, clq_count(&results[0]))) return false;
    return !not_finite.buffer ||
           clq_plan_guard(plan, &not_finite, CLQ_VALUE_ERROR,
                          "the data must be finite, but holds a NaN, an infinity or a range too "
                          "wide for float32. Clean it first, with np.nan_to_num or np.clip");
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_tensor *x = &arguments->operands[0];
    const clq_option *options = arguments->options;
    const int axis = (int)options[CLQ_AXIS].integer;
    if (!options[CLQ_GROUP_SIZE].given) {
        if (options[CLQ_AXIS].given) clq_cut(x, axis, window->start[0], window->stop[0]);
        return;
    }
    for (int each = 0; each < x->shape.ndim; each++) {
        const int64_t step =
            each == axis || each == axis + x->shape.ndim ? options[CLQ_GROUP_SIZE].integer : 1;
        clq_cut(x, each, clq_times(window->start[each], step), clq_times(window->stop[each], step));
    }
}

const clq_operator clq_op_choose_params = {
    .name = "choose_params",
    .operands = {{"x", CLQ_ANY_FLOAT, CLQ_DENSE}},
    .options =
        {
            CLQ_CHANNEL_OPTIONS,
            {.name = "dtype", .kind = CLQ_DTYPE, .types = CLQ_CODES},
            {.name = "low", .kind = CLQ_INTEGER},
            {.name = "high", .kind = CLQ_INTEGER},
            {.name = "symmetric", .kind = CLQ_INTEGER},
            {.name = "must_be_finite", .kind = CLQ_INTEGER},
            {.name = "any_scale", .kind = CLQ_INTEGER},
        },
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
