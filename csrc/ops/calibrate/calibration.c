/* The steps of Calibrator, and smoothing factors. kernels/calibrate/calibration.h describes the two
 * things that a calibrator keeps: a range, and counts. */
#include <inttypes.h>

#include "ops/common/checks.h"
#include "ops/reduce/reduction.h"
#include "plan/segments.h"

enum { BINS = 65536, CANDIDATES = 1024, ALPHA_BITS = 24 };

/* Long enough to pay for clearing and adding up a group's own counts. */
enum { CPU_SEGMENT = 1 << 18, GPU_SEGMENT = 1 << 15 };

#define RANGE_OPERAND {"range", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE}
#define COUNTS_OPERAND(form) {"counts", CLQ_ONLY(CLQ_UINT64), (form)}
#define NOT_FINITE(name) \
    name " must be finite in float32, but holds a NaN or an infinity. Clean it first, with " \
         "np.nan_to_num or np.clip"

enum { COUNTS, RANGE, X };

static int64_t channels_in(const clq_tensor *range) { return clq_count(range) / 2; }

/* Gives `range` the range of `x` and of `previous`, which may be absent. */
static bool plan_range(clq_plan *plan, const clq_tensor *x, const clq_channels *layout,
                       const clq_tensor *previous, const clq_tensor *range, const char *fault) {
    clq_partials partials;
    clq_tensor not_finite;
    if (!clq_plan_channel_ranges(plan, x, layout, &partials) || !clq_plan_flag(plan, &not_finite)) {
        return false;
    }
    clq_launch launch = {.path = "calibrate/widen.cl"};
    clq_pass_tensor(&launch, range);
    clq_pass_tensor(&launch, &not_finite);
    clq_pass_tensor(&launch, previous);
    return clq_plan_fold(plan, &launch, &partials, layout->channels) &&
           clq_plan_guard(plan, &not_finite, CLQ_VALUE_ERROR, fault);
}

/* Describes the range of the channels of `x`, which must be those of `range` if that is given. */
static bool check_batch(const clq_tensor *x, const clq_tensor *range, const clq_option *options,
                        clq_tensor *result, clq_status *status) {
    clq_channels layout;
    if (!clq_channels_of(&x->shape, options, &layout, status)) return false;
    const clq_shape shape = {options[CLQ_AXIS].given ? 2 : 1, {2, layout.channels}};
    *result = clq_tensor_of(CLQ_FLOAT32, &shape);
    return !clq_is_given(range) || clq_shape_equal(&range->shape, &shape) ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "x has shape %s, but earlier batches had %" PRId64
                    " channels along axis %" PRId64,
                    clq_shape_text(&x->shape).text, channels_in(range), options[CLQ_AXIS].integer);
}

static bool check_counts(const clq_tensor *operands, clq_status *status) {
    return clq_count(&operands[COUNTS]) == clq_times(channels_in(&operands[RANGE]), BINS) ||
           clq_fail(status, CLQ_VALUE_ERROR, "counts must hold %d bins for each channel", BINS);
}

static bool check_widening(const clq_arguments *arguments, clq_tensor *results,
                           clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    return check_batch(&operands[0], &operands[1], arguments->options, results, status);
}

static bool plan_widening(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *x = &arguments->operands[0];
    clq_channels layout;
    return clq_channels_of(&x->shape, arguments->options, &layout, plan->status) &&
           plan_range(plan, x, &layout, &arguments->operands[1], results, NOT_FINITE("x"));
}

const clq_operator clq_op_widen_range = {
    .name = "widen_range",
    .operands = {{"x", CLQ_ANY_FLOAT, CLQ_DENSE},
                 {"range", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE}},
    .options = {CLQ_CHANNEL_OPTIONS},
    .variants = &clq_only_portable,
    .check = check_widening,
    .plan = plan_widening,
};

/* The histogram adds to its counts in place. The launch that does so also writes the option `total`
 * to a second result, a receipt, from which an interrupted caller learns whether it ran. */
enum { TOTAL = CLQ_CHANNEL_OPTION_COUNT };

static bool check_histogram(const clq_arguments *arguments, clq_tensor *results,
                            clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    clq_tensor range;
    results[0] = clq_tensor_of(CLQ_UINT64, &operands[COUNTS].shape);
    results[1] = clq_tensor_of(CLQ_INT64, &(clq_shape){0});
    return check_batch(&operands[X], &operands[RANGE], arguments->options, &range, status) &&
           check_counts(operands, status);
}

static bool plan_histogram(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *x = &arguments->operands[X];
    clq_channels layout;
    if (!clq_channels_of(&x->shape, arguments->options, &layout, plan->status)) return false;
    clq_launch launch = {.path = "calibrate/histogram.cl"};
    clq_define_type(&launch, "FLOAT", x->dtype);
    clq_pass_tensor(&launch, &results[0]);
    clq_pass_tensor(&launch, &results[1]);
    clq_pass_tensor(&launch, &arguments->operands[RANGE]);
    clq_pass_tensor(&launch, x);
    clq_pass_long(&launch, layout.channels);
    clq_pass_long(&launch, layout.inner);
    clq_pass_long(&launch, arguments->options[TOTAL].integer);
    const clq_segments elements = {1, clq_count(x),
                                   clq_plans_for_cpu(plan) ? CPU_SEGMENT : GPU_SEGMENT,
                                   clq_natural_lanes(plan), 4};
    return clq_plan_segments(plan, &launch, &elements);
}

const clq_operator clq_op_histogram = {
    .name = "histogram",
    .operands = {COUNTS_OPERAND(CLQ_INITIAL), RANGE_OPERAND, {"x", CLQ_ANY_FLOAT, CLQ_DENSE}},
    .options = {CLQ_CHANNEL_OPTIONS, CLQ_INTEGER_OPTION("total")},
    .variants = &clq_only_portable,
    .check = check_histogram,
    .plan = plan_histogram,
};

/* Options of the two methods that read counts. */
enum { SYMMETRIC, CLIPPABLE };
enum { DTYPE = SYMMETRIC + 1, LOW, HIGH };
enum { WIDEST_SCALE = RANGE + 1 };

static bool check_percentile(const clq_arguments *arguments, clq_tensor *results,
                             clq_status *status) {
    results[0] = clq_tensor_of(CLQ_FLOAT32, &arguments->operands[RANGE].shape);
    return check_counts(arguments->operands, status);
}

static bool plan_percentile(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_launch launch = {.path = "calibrate/percentile.cl"};
    clq_pass_tensor(&launch, &results[0]);
    clq_pass_tensor(&launch, &arguments->operands[COUNTS]);
    clq_pass_tensor(&launch, &arguments->operands[RANGE]);
    clq_pass_long(&launch, arguments->options[SYMMETRIC].integer);
    clq_pass_long(&launch, arguments->options[CLIPPABLE].integer);
    return clq_plan_items(plan, &launch, 1, channels_in(&results[0]));
}

const clq_operator clq_op_percentile_range = {
    .name = "percentile_range",
    .operands = {COUNTS_OPERAND(CLQ_DENSE), RANGE_OPERAND},
    .options = {CLQ_INTEGER_OPTION("symmetric"), CLQ_INTEGER_OPTION("clippable")},
    .variants = &clq_only_portable,
    .check = check_percentile,
    .plan = plan_percentile,
};

static bool check_least_error(const clq_arguments *arguments, clq_tensor *results,
                              clq_status *status) {
    const clq_tensor *scale = &arguments->operands[WIDEST_SCALE];
    results[0] = clq_tensor_of(CLQ_FLOAT32, &scale->shape);
    results[1] = clq_tensor_of((clq_dtype)arguments->options[DTYPE].integer, &scale->shape);
    return check_counts(arguments->operands, status) &&
           (clq_count(scale) == channels_in(&arguments->operands[RANGE]) ||
            clq_fail(status, CLQ_VALUE_ERROR, "widest_scale must be one per channel"));
}

static bool plan_least_error(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_option *options = arguments->options;
    const int64_t channels = clq_count(&results[0]);
    clq_tensor errors = clq_vector_of(CLQ_FLOAT32, channels * CANDIDATES);
    clq_tensor codes_below = errors;
    if (!clq_plan_allocate(plan, &errors) || !clq_plan_allocate(plan, &codes_below)) return false;

    clq_launch trial = {.path = "calibrate/candidate_errors.cl"};
    clq_pass_tensor(&trial, &errors);
    clq_pass_tensor(&trial, &codes_below);
    for (int i = COUNTS; i <= WIDEST_SCALE; i++) clq_pass_tensor(&trial, &arguments->operands[i]);
    clq_pass_long(&trial, channels);
    clq_pass_long(&trial, options[HIGH].integer - options[LOW].integer);
    clq_pass_long(&trial, options[SYMMETRIC].integer);
    const int lanes = clq_natural_lanes(plan);
    const int64_t segment_length = (int64_t)clq_natural_group(plan) * lanes;
    if (!clq_plan_segments(plan, &trial,
                           &(clq_segments){channels, CANDIDATES, segment_length, lanes, 1})) {
        return false;
    }

    clq_launch choice = {.path = "calibrate/best_candidate.cl"};
    clq_define_type(&choice, "CODE", results[1].dtype);
    clq_pass_tensor(&choice, &results[0]);
    clq_pass_tensor(&choice, &results[1]);
    clq_pass_tensor(&choice, &errors);
    clq_pass_tensor(&choice, &codes_below);
    clq_pass_tensor(&choice, &arguments->operands[WIDEST_SCALE]);
    clq_pass_long(&choice, options[LOW].integer);
    return clq_plan_items(plan, &choice, 1, channels);
}

const clq_operator clq_op_least_error_params = {
    .name = "least_error_params",
    .operands = {COUNTS_OPERAND(CLQ_DENSE),
                 RANGE_OPERAND,
                 {"widest_scale", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE}},
    .options = {CLQ_INTEGER_OPTION("symmetric"),
                {.name = "dtype", .kind = CLQ_DTYPE, .types = CLQ_CODES},
                CLQ_INTEGER_OPTION("low"),
                CLQ_INTEGER_OPTION("high")},
    .variants = &clq_only_portable,
    .check = check_least_error,
    .plan = plan_least_error,
};

static bool check_smoothing(const clq_arguments *arguments, clq_tensor *results,
                            clq_status *status) {
    const clq_shape *x = &arguments->operands[0].shape;
    const clq_shape *weight = &arguments->operands[1].shape;
    const int64_t features = clq_shape_size(x, -1);
    const double alpha = arguments->options[0].floating;
    results[0] = clq_vector_of(CLQ_FLOAT32, features);
    if (!clq_check_axes("x", &arguments->operands[0], 1, "[..., in]", status)) return false;
    if (weight->ndim != 2 || weight->size[1] != features) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "x has shape %s, so weight must be [out, in] = (out, %" PRId64 "), not %s",
                        clq_shape_text(x).text, features, clq_shape_text(weight).text);
    }
    if (clq_shape_product(x, 0, x->ndim - 1) == 0) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "the calibration set is empty: x has shape %s. Pass one row or more",
                        clq_shape_text(x).text);
    }
    return (alpha >= 0 && alpha <= 1) ||
           clq_fail(status, CLQ_VALUE_ERROR, "alpha must be from 0 to 1, not %g", alpha);
}

static bool plan_smoothing(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    static const char *const faults[] = {NOT_FINITE("x"), NOT_FINITE("weight")};
    const int64_t features = clq_count(&results[0]);
    const clq_tensor absent = {0};
    clq_launch launch = {.path = "calibrate/smoothing.cl"};
    clq_pass_tensor(&launch, &results[0]);
    for (int i = 0; i < CLQ_COUNT(faults); i++) {
        const clq_tensor *rows = &arguments->operands[i];
        const clq_channels columns = {
            .outer = clq_count(rows) / features, .channels = features, .inner = 1};
        clq_tensor range = clq_vector_of(CLQ_FLOAT32, 2 * features);
        if (!clq_plan_allocate(plan, &range) ||
            !plan_range(plan, rows, &columns, &absent, &range, faults[i])) {
            return false;
        }
        clq_pass_tensor(&launch, &range);
    }
    clq_pass_long(&launch, (int64_t)(arguments->options[0].floating * (1 << ALPHA_BITS)));
    return clq_plan_items(plan, &launch, 1, features);
}

static void narrow_smoothing(clq_arguments *arguments, clq_window *window) {
    for (int i = 0; i < 2; i++) {
        clq_cut(&arguments->operands[i], -1, window->start[0], window->stop[0]);
    }
}

const clq_operator clq_op_smoothing_factors = {
    .name = "smoothing_factors",
    .operands = {{"x", CLQ_ANY_FLOAT, CLQ_DENSE}, {"weight", CLQ_ANY_FLOAT, CLQ_DENSE}},
    .options = {CLQ_FLOATING_OPTION("alpha")},
    .variants = &clq_only_portable,
    .check = check_smoothing,
    .plan = plan_smoothing,
    .narrow = narrow_smoothing,
};
