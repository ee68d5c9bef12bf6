/* Linear on the grouped product. Scales by group are `group_scales`, and scales by output are the
 * stage's. Each stands for ones if it is absent, which changes no bit. */
#include <inttypes.h>

#include "ops/grouped/gemv.h"
#include "ops/grouped/grouped.h"
#include "ops/quantize/quantize.h"
#include "plan/copy.h"
#include "plan/segments.h"

extern const clq_operator clq_op_grouped_linear;

enum { X = CLQ_LINEAR_X, WEIGHTS = CLQ_LINEAR_WEIGHTS, SMOOTHING = CLQ_LINEAR_SMOOTHING };
enum { ROW_ALIGNMENT = 16 };

static bool check_input_format(const clq_format *inputs, clq_status *status) {
    const bool is_int8 = inputs->element == &clq_elements[CLQ_ELEMENT_int8];
    return ((!inputs->element || is_int8) && !inputs->group_size) ||
           clq_fail(status, CLQ_VALUE_ERROR, "inputs must be floats, or int8 with no groups");
}

static bool check_groups(const clq_arguments *arguments, const clq_format *format,
                         clq_status *status) {
    const clq_shape *weights = &arguments->operands[WEIGHTS].shape;
    const int64_t groups = clq_group_count(format, weights->size[0]);
    const clq_shape expected = {2, {groups, weights->size[1]}};
    for (int i = CLQ_GROUPED_ZERO_POINTS; i <= CLQ_GROUPED_SCALES; i++) {
        const clq_tensor *values = &arguments->operands[i];
        if (clq_is_given(values) && !clq_shape_equal(&values->shape, &expected)) {
            return clq_fail(status, CLQ_VALUE_ERROR, "%s must have shape %s, not %s",
                            clq_op_grouped_linear.operands[i].name, clq_shape_text(&expected).text,
                            clq_shape_text(&values->shape).text);
        }
    }
    return true;
}

/* Groups this long are no recipe's, so they are refused and no kernel has to watch its sums. */
static bool check_sums_fit(const clq_format *weights, const clq_format *inputs, int64_t depth,
                           clq_status *status) {
    if (!inputs->element) return true;
    const int64_t reach = weights->element->high - weights->element->low;
    const int64_t longest = INT32_MAX / (-inputs->element->low * reach);
    const int64_t length = clq_group_length(weights, depth);
    return length <= longest ||
           clq_fail(status, CLQ_OVERFLOW_ERROR,
                    "a sum of %" PRId64 " products may not fit int32. Use a group_size of %" PRId64
                    " or less",
                    length, longest);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    const clq_option *options = arguments->options;
    const clq_format weights = clq_format_from(&options[CLQ_GROUPED_WEIGHT_FORMAT]);
    const clq_format inputs = clq_format_from(&options[CLQ_GROUPED_INPUT_FORMAT]);
    return clq_check_linear(operands, &options[CLQ_GROUPED_STAGE_OPTIONS], &results[0], status) &&
           clq_check_held_format(&options[CLQ_GROUPED_WEIGHT_FORMAT], status) &&
           check_input_format(&inputs, status) && check_groups(arguments, &weights, status) &&
           check_sums_fit(&weights, &inputs, operands[WEIGHTS].shape.size[0], status);
}

static clq_grouped_case case_of(const clq_arguments *arguments, const clq_output *output) {
    const clq_tensor *operands = arguments->operands;
    const clq_format weights = clq_format_from(&arguments->options[CLQ_GROUPED_WEIGHT_FORMAT]);
    const clq_format inputs = clq_format_from(&arguments->options[CLQ_GROUPED_INPUT_FORMAT]);
    const int64_t depth = operands[WEIGHTS].shape.size[0];
    const int64_t length = clq_group_length(&weights, depth);
    const clq_dtype float_type =
        clq_is_given(&operands[SMOOTHING]) ? CLQ_FLOAT32 : operands[X].dtype;
    return (clq_grouped_case){
        .rows = output->rows.size[0],
        .columns = output->columns,
        .depth = depth,
        .group_size =
            length < depth ? length : clq_round_up(clq_max(depth, 1), CLQ_GROUPED_PADDING),
        .weights = weights,
        .input = inputs.element ? inputs.element->dtype : float_type,
        .has_zero_points = clq_is_given(&operands[CLQ_GROUPED_ZERO_POINTS]),
    };
}

/* The first that suits the case, as it is or in terms. It changes `job` to the form that it takes.
 */
static const clq_grouped_kernel *choose_kernel(const clq_variant *variant, clq_grouped_case *job) {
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
static bool plan_inputs(clq_plan *plan, clq_tensor *operands, const clq_grouped_case *job,
                        clq_tensor *rows) {
    const clq_tensor *x = &operands[X];
    if (job->input == CLQ_INT8) {
        return clq_plan_allocate(plan, rows) && clq_plan_linear_codes(plan, operands, false, rows);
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

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *operands = arguments->operands;
    static const float one = 1;
    clq_tensor *scale = &operands[CLQ_LINEAR_STAGE + CLQ_STAGE_SCALE];
    if (!clq_is_given(scale)) *scale = (clq_tensor){.dtype = CLQ_FLOAT32, .host = (char *)&one};

    const clq_output output =
        clq_linear_output(operands, &arguments->options[CLQ_GROUPED_STAGE_OPTIONS], &results[0]);
    clq_grouped_case job = case_of(arguments, &output);
    if (!plan_weights(plan, &operands[WEIGHTS], &job.weights)) return false;
    const clq_grouped_weights weights = {
        operands[WEIGHTS], clq_grouped_words(&operands[WEIGHTS], &job.weights),
        operands[CLQ_GROUPED_SCALES], operands[CLQ_GROUPED_ZERO_POINTS]};
    const clq_gemv gemv = {.job = clq_for_tensor_cores(&job),
                           .weights = weights,
                           .x = &operands[X],
                           .input_scale = &operands[CLQ_LINEAR_INPUT_SCALE],
                           .smoothing = &operands[SMOOTHING],
                           .output = &output};
    const clq_choice choice = clq_choose_gemv(plan, &gemv);
    if (choice.rows) return clq_plan_gemv(plan, &gemv, choice);

    const clq_grouped_kernel *kernel = choose_kernel(plan->variant, &job);
    const clq_shape padded = {2, {job.rows, clq_round_up(job.depth, CLQ_GROUPED_PADDING)}};
    clq_tensor rows = clq_tensor_of(kernel->widens_x ? CLQ_FLOAT32 : job.input, &padded);
    if (!plan_inputs(plan, operands, &job, &rows)) return false;
    clq_launch launch = clq_variant_launch(plan, plan->variant);
    launch.path = kernel->path;
    launch.role = CLQ_MAIN;
    if (kernel->counts_chunks)
        clq_define(&launch, "GROUP_CHUNKS", (int)clq_min(job.group_size / CLQ_GROUPED_CHUNK, 4));
    clq_pass_grouped_product(&launch, &job, &rows, &weights);
    if (!clq_plan_epilogue(plan, &launch, &output, NULL)) return false;
    if (kernel->schedule_case) return kernel->schedule_case(plan, &launch, &job);
    return kernel->schedule(
        plan, &launch, &kernel->tile,
        &(clq_product_size){.batches = 1, .rows = job.rows, .columns = job.columns});
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_window_widen(window, -1);
    clq_narrow(&arguments->operands[X], 1, window, 1);
}

const clq_operator clq_op_grouped_linear = {
    .name = "grouped_linear",
    .operands =
        {
            CLQ_LINEAR_OPERANDS,
            {"zero_points", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT8), CLQ_DENSE},
            {"group_scales", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
        },
    .options =
        {
            CLQ_FORMAT_OPTIONS("weight"),
            CLQ_FORMAT_OPTIONS("input"),
            CLQ_STAGE_OPTIONS,
        },
    .variants = &clq_grouped_variants,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
