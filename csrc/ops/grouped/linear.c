/* Linear on the grouped product. Scales by group are `group_scales`, and scales by output are the
 * stage's. Each stands for ones if it is absent, which changes no bit. */
#include <inttypes.h>

#include "ops/grouped/by_rule.h"
#include "ops/grouped/gemv.h"
#include "ops/grouped/inputs.h"
#include "ops/quantize/hadamard.h"
#include "ops/quantize/quantize.h"
#include "plan/copy.h"
#include "plan/segments.h"

extern const clq_operator clq_op_grouped_linear;

enum { X = CLQ_LINEAR_X, WEIGHTS = CLQ_LINEAR_WEIGHTS, SMOOTHING = CLQ_LINEAR_SMOOTHING };
enum { INPUT_SCALE = CLQ_LINEAR_INPUT_SCALE, ROW_SCALE = CLQ_LINEAR_STAGE + CLQ_STAGE_ROW_SCALE };
enum { ROW_ALIGNMENT = 16 };

static bool check_shape(const clq_arguments *arguments, int operand, clq_shape expected,
                        clq_status *status) {
    const clq_tensor *values = &arguments->operands[operand];
    return !clq_is_given(values) || clq_shape_equal(&values->shape, &expected) ||
           clq_fail(status, CLQ_VALUE_ERROR, "%s must have shape %s, not %s",
                    clq_op_grouped_linear.operands[operand].name, clq_shape_text(&expected).text,
                    clq_shape_text(&values->shape).text);
}

static bool check_formats(const clq_arguments *arguments, const clq_format *weights,
                          const clq_format *inputs, clq_status *status) {
    const clq_tensor *operands = arguments->operands, *table = &operands[CLQ_GROUPED_WEIGHT_TABLE];
    if (weights->element->kind != CLQ_TABLE_ELEMENT && clq_is_given(table))
        return clq_fail(status, CLQ_VALUE_ERROR, "weight_table is only for a table's codes");
    return clq_check_encoding(weights, table, NULL, status) &&
           (!inputs->element || clq_is_plain_int8(inputs) ||
            clq_check_encoding(inputs, &operands[CLQ_GROUPED_INPUT_TABLE], &operands[INPUT_SCALE],
                               status));
}

static bool check_groups(const clq_arguments *arguments, const clq_format *format,
                         clq_status *status) {
    const clq_shape *weights = &arguments->operands[WEIGHTS].shape;
    const int64_t groups = clq_group_count(format, weights->size[0]), columns = weights->size[1];
    const bool in_words = arguments->operands[CLQ_GROUPED_SCALES].dtype == CLQ_INT32;
    const int64_t scale_rows = in_words ? clq_divide_up(groups, 4) : groups;
    if (in_words != clq_has_byte_scales(format) ||
        (in_words && format->element->kind == CLQ_INTEGER_ELEMENT)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "group_scales are words of bytes just if the weights are no integers and "
                        "their scale_dtype is a byte");
    }
    return check_shape(arguments, CLQ_GROUPED_ZERO_POINTS, (clq_shape){2, {groups, columns}},
                       status) &&
           check_shape(arguments, CLQ_GROUPED_OFFSETS, (clq_shape){2, {groups, columns}}, status) &&
           check_shape(arguments, CLQ_GROUPED_SCALES, (clq_shape){2, {scale_rows, columns}},
                       status) &&
           check_shape(arguments, CLQ_GROUPED_PERMUTATION, (clq_shape){1, {weights->size[0]}},
                       status);
}

/* Whether x's codes are multiplied as they are, in int32. */
static bool multiplies_codes(const clq_arguments *arguments) {
    const clq_format weights = clq_format_from(&arguments->options[CLQ_GROUPED_WEIGHT_FORMAT]);
    const clq_format inputs = clq_format_from(&arguments->options[CLQ_GROUPED_INPUT_FORMAT]);
    return weights.element->kind == CLQ_INTEGER_ELEMENT && clq_has_whole_rows(&inputs) &&
           !clq_is_given(&arguments->operands[CLQ_GROUPED_OFFSETS]);
}

static clq_accumulator accumulator_of(const clq_arguments *arguments) {
    const clq_format weights = clq_format_from(&arguments->options[CLQ_GROUPED_WEIGHT_FORMAT]);
    const int64_t length = clq_group_length(&weights, arguments->operands[WEIGHTS].shape.size[0]);
    return clq_accumulator_of(&arguments->options[CLQ_GROUPED_ACCUMULATOR], length,
                              &(clq_tensor){0});
}

/* Groups this long are no recipe's, so they are refused and no kernel has to watch its sums. */
static bool check_sums_fit(const clq_format *weights, const clq_format *inputs, int64_t depth,
                           clq_status *status) {
    const int64_t reach = weights->element->high - weights->element->low;
    const int64_t longest = INT32_MAX / (reach << (inputs->element->bits - 1));
    const int64_t length = clq_group_length(weights, depth);
    return length <= longest ||
           clq_fail(status, CLQ_OVERFLOW_ERROR,
                    "a sum of %" PRId64 " products may not fit int32. Use a group_size of %" PRId64
                    " or less",
                    length, longest);
}

/* The layer has told its user what an accumulator needs. This guards the kernels. */
static bool check_sums(const clq_arguments *arguments, const clq_format *weights,
                       const clq_format *inputs, clq_status *status) {
    const clq_option *options = arguments->options;
    const int64_t depth = arguments->operands[WEIGHTS].shape.size[0];
    if (clq_rule_from(&options[CLQ_GROUPED_RULE]).kind != CLQ_FASTEST_SUMS) {
        if (!inputs->element || clq_has_byte_scales(weights) ||
            clq_is_given(&arguments->operands[CLQ_GROUPED_OFFSETS])) {
            return clq_fail(status, CLQ_VALUE_ERROR,
                            "a rule needs codes on both sides, float32 scales and no offsets");
        }
        return clq_check_sum_rule(&options[CLQ_GROUPED_RULE], status);
    }
    if (accumulator_of(arguments).summing != CLQ_CHECKED) {
        return multiplies_codes(arguments) ||
               clq_fail(status, CLQ_VALUE_ERROR, "an Accumulator needs integers on both sides");
    }
    return !multiplies_codes(arguments) || check_sums_fit(weights, inputs, depth, status);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    const clq_option *options = arguments->options;
    const clq_format weights = clq_format_from(&options[CLQ_GROUPED_WEIGHT_FORMAT]);
    const clq_format inputs = clq_format_from(&options[CLQ_GROUPED_INPUT_FORMAT]);
    return clq_check_linear(operands, &options[CLQ_GROUPED_STAGE_OPTIONS], &results[0], status) &&
           clq_check_held_format(&options[CLQ_GROUPED_WEIGHT_FORMAT], status) &&
           check_formats(arguments, &weights, &inputs, status) &&
           check_groups(arguments, &weights, status) &&
           clq_check_rotation(&options[CLQ_GROUPED_ROTATION], status) &&
           check_sums(arguments, &weights, &inputs, status);
}

/* x becomes a matrix of the floats that the product takes, or that are to become its codes. */
static bool plan_floats(clq_plan *plan, clq_arguments *arguments, const clq_output *output) {
    clq_tensor *operands = arguments->operands, *x = &operands[X];
    const clq_input_format inputs = clq_input_format_of(arguments);
    *x = clq_reshaped(x, &(clq_shape){2, {output->rows.size[0], operands[WEIGHTS].shape.size[0]}});
    const clq_option *rotation = &arguments->options[CLQ_GROUPED_ROTATION];
    if (!clq_plan_rotated(plan, rotation, x, &operands[SMOOTHING]) ||
        !clq_plan_permuted(plan, x, &operands[CLQ_GROUPED_PERMUTATION])) {
        return false;
    }
    if (!inputs.format.element) return true;
    const bool as_codes = multiplies_codes(arguments), by_rule = clq_sums_by_rule(plan, arguments);
    if (as_codes && !by_rule && clq_is_plain_int8(&inputs.format)) return true;
    return clq_plan_parameter(plan, inputs.static_scale, &inputs.static_scale->shape) &&
           clq_plan_smoothed(plan, x, &operands[SMOOTHING]) &&
           (as_codes || by_rule || clq_plan_input_values(plan, &inputs, x, &operands[ROW_SCALE]));
}

static clq_grouped_case case_of(const clq_arguments *arguments, const clq_output *output) {
    const clq_tensor *operands = arguments->operands;
    const clq_format weights = clq_format_from(&arguments->options[CLQ_GROUPED_WEIGHT_FORMAT]);
    const clq_format inputs = clq_format_from(&arguments->options[CLQ_GROUPED_INPUT_FORMAT]);
    const int64_t depth = operands[WEIGHTS].shape.size[0];
    const int64_t length = clq_group_length(&weights, depth);
    const bool as_codes = multiplies_codes(arguments);
    const clq_dtype float_type =
        clq_is_given(&operands[SMOOTHING]) ? CLQ_FLOAT32 : operands[X].dtype;
    return (clq_grouped_case){
        .rows = output->rows.size[0],
        .columns = output->columns,
        .depth = depth,
        .group_size =
            length < depth ? length : clq_round_up(clq_max(depth, 1), CLQ_GROUPED_PADDING),
        .weights = weights,
        .input = as_codes ? CLQ_INT8 : float_type,
        .has_zero_points = clq_is_given(&operands[CLQ_GROUPED_ZERO_POINTS]),
        .has_offsets = clq_is_given(&operands[CLQ_GROUPED_OFFSETS]),
        .x_is_decoded = inputs.element && !as_codes,
        .accumulator = accumulator_of(arguments),
    };
}

/* The first that suits the case, as it is or in terms. It changes `job` to the form that it takes.
 */
static const clq_grouped_kernel *choose_kernel(const clq_variant *variant, clq_grouped_case *job) {
    if (job->accumulator.summing != CLQ_CHECKED) return &clq_grouped_stepping;
    const clq_grouped_case split = clq_for_tensor_cores(job);
    const clq_grouped_kernel *kernel = variant->details;
    for (; kernel->suits && !kernel->suits(job); kernel++) {
        if (split.in_terms && kernel->joins_terms && kernel->suits(&split)) {
            *job = split;
            break;
        }
    }
    return kernel;
}

static bool plan_terms(clq_plan *plan, const clq_tensor *operands, const clq_tensor *terms) {
    const clq_tensor *x = &operands[X];
    clq_launch launch = {.path = "grouped/split_inputs.cl"};
    clq_define_type(&launch, "FLOAT", x->dtype);
    clq_pass_tensor(&launch, x);
    clq_pass_tensor(&launch, terms);
    clq_pass_tensor(&launch, &operands[SMOOTHING]);
    clq_pass_long(&launch, clq_shape_size(&x->shape, -1));
    return clq_plan_vectors(plan, &launch, terms->shape.size[0] / 2, terms->shape.size[1]);
}

static bool plan_weights(clq_plan *plan, clq_tensor *weights, const clq_format *format) {
    if (weights->packing) {
        return weights->packing == plan->variant->layout ||
               clq_fail(plan->status, CLQ_VALUE_ERROR,
                        "the weights are packed for another variant");
    }
    clq_tensor codes = clq_transposed(weights);
    return clq_plan_dense(plan, &codes, CLQ_INT8) &&
           clq_plan_grouped_pack(plan, &codes, format, plan->variant->layout, NULL, weights);
}

/* Gives `rows`, which are described, their place and their values. */
static bool plan_inputs(clq_plan *plan, clq_arguments *arguments, const clq_grouped_case *job,
                        clq_tensor *rows) {
    clq_tensor *operands = arguments->operands;
    const clq_tensor *x = &operands[X];
    if (job->input == CLQ_INT8) {
        const clq_input_format inputs = clq_input_format_of(arguments);
        return clq_plan_allocate(plan, rows) &&
               (clq_is_plain_int8(&inputs.format)
                    ? clq_plan_linear_codes(plan, operands, false, rows)
                    : clq_plan_code_values(plan, &inputs, x, rows, &operands[ROW_SCALE]));
    }
    if (job->in_terms) return clq_plan_allocate(plan, rows) && plan_terms(plan, operands, rows);
    if (x->dtype == rows->dtype && clq_count(x) == clq_count(rows) &&
        !clq_is_given(&operands[SMOOTHING]) && clq_is_aligned(x, ROW_ALIGNMENT)) {
        *rows = clq_reshaped(x, &rows->shape);
        return true;
    }
    return clq_plan_allocate(plan, rows) &&
           clq_plan_scale_columns(plan, x, &operands[SMOOTHING], true, rows);
}

static bool plan_kernel(clq_plan *plan, clq_arguments *arguments, clq_grouped_case job,
                        const clq_grouped_weights *weights, const clq_output *output) {
    const clq_grouped_kernel *kernel = choose_kernel(plan->variant, &job);
    const clq_shape padded = {2, {job.rows, clq_round_up(job.depth, CLQ_GROUPED_PADDING)}};
    clq_tensor rows = clq_tensor_of(kernel->widens_x ? CLQ_FLOAT32 : job.input, &padded);
    if (!plan_inputs(plan, arguments, &job, &rows)) return false;
    clq_launch launch = clq_variant_launch(plan, plan->variant);
    launch.path = kernel->path;
    launch.role = CLQ_MAIN;
    const clq_format meant = job.weights;
    if (kernel->scales_weights) { /* which is built alike for all elements of one width */
        const bool in_nibbles = clq_field_bits(meant.element) == 4;
        job.weights.element = &clq_elements[in_nibbles ? CLQ_ELEMENT_table16 : CLQ_ELEMENT_table];
    } else {
        clq_define_small_floats(&launch, &job.weights);
        /* Such a kernel loads a word of scales as it would one group's. */
        if (clq_has_byte_scales(&job.weights)) job.group_size = 4 * job.weights.group_size;
    }
    if (kernel->counts_chunks)
        clq_define(&launch, "GROUP_CHUNKS", (int)clq_min(job.group_size / CLQ_GROUPED_CHUNK, 4));
    clq_pass_grouped_product(&launch, &job, &rows, weights);
    if (!clq_plan_epilogue(plan, &launch, output, NULL)) return false;
    if (kernel->scales_weights) clq_pass_weight_meaning(&launch, &meant, weights);
    if (kernel->schedule_case) return kernel->schedule_case(plan, &launch, &job);
    return kernel->schedule(
        plan, &launch, &kernel->tile,
        &(clq_product_size){.batches = 1, .rows = job.rows, .columns = job.columns});
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *operands = arguments->operands;
    const clq_output output =
        clq_linear_output(operands, &arguments->options[CLQ_GROUPED_STAGE_OPTIONS], &results[0]);
    if (!plan_floats(plan, arguments, &output)) return false;
    const clq_grouped_case job = case_of(arguments, &output);
    if (!plan_weights(plan, &operands[WEIGHTS], &job.weights)) return false;
    if (clq_sums_by_rule(plan, arguments)) return clq_plan_by_rule(plan, arguments, &output);

    static const float one = 1;
    clq_tensor *scale = &operands[CLQ_LINEAR_STAGE + CLQ_STAGE_SCALE];
    if (!clq_is_given(scale)) *scale = (clq_tensor){.dtype = CLQ_FLOAT32, .host = (char *)&one};
    const clq_grouped_weights weights = {operands[WEIGHTS],
                                         clq_grouped_words(&operands[WEIGHTS], &job.weights),
                                         operands[CLQ_GROUPED_SCALES],
                                         operands[CLQ_GROUPED_ZERO_POINTS],
                                         operands[CLQ_GROUPED_OFFSETS],
                                         operands[CLQ_GROUPED_WEIGHT_TABLE]};
    const clq_gemv gemv = {.job = clq_for_tensor_cores(&job),
                           .weights = weights,
                           .x = &operands[X],
                           .input_scale = &operands[INPUT_SCALE],
                           .smoothing = &operands[SMOOTHING],
                           .output = &output};
    const clq_input_format inputs = clq_input_format_of(arguments);
    const bool gemv_takes_x = job.input != CLQ_INT8 || clq_is_plain_int8(&inputs.format);
    const clq_choice choice = gemv_takes_x ? clq_choose_gemv(plan, &gemv) : (clq_choice){0};
    if (choice.rows) return clq_plan_gemv(plan, &gemv, choice);
    return plan_kernel(plan, arguments, job, &weights, &output);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    const clq_input_format inputs = clq_input_format_of(arguments);
    if (clq_ties_rows(&inputs.format, inputs.static_scale))
        *window = clq_whole_window(&window->whole);
    clq_window_widen(window, -1);
    clq_narrow(&arguments->operands[X], 1, window, 1);
}

const clq_operator clq_op_grouped_linear = {
    .name = "grouped_linear",
    .operands =
        {
            CLQ_LINEAR_OPERANDS,
            {"zero_points", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT8), CLQ_DENSE},
            {"group_scales", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32) | CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
            {"offsets", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"weight_table", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"input_table", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"permutation", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
        },
    .options =
        {
            CLQ_FORMAT_OPTIONS("weight"),
            CLQ_FORMAT_OPTIONS("input"),
            CLQ_STAGE_OPTIONS,
            CLQ_RULE_OPTIONS,
            CLQ_ACCUMULATOR_OPTIONS,
            CLQ_INTEGER_OPTION("rotation"),
        },
    .variants = &clq_grouped_variants,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
