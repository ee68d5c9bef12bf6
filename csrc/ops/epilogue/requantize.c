#include "ops/epilogue/requantize.h"

#include "plan/streams.h"

enum { ACC, STAGE };

static bool varies(const clq_tensor *parameter) {
    return clq_is_given(parameter) && clq_count(parameter) > 1;
}

bool clq_plan_requantize(clq_plan *plan, const clq_tensor *sums, const clq_output *output) {
    /* The stage's operands, and then the integer bias. */
    clq_tensor parameters[CLQ_STAGE_BIAS + 2] = {[CLQ_STAGE_BIAS + 1] = output->bias};
    bool by_column = false;
    for (int i = 0; i < CLQ_COUNT(parameters); i++) {
        if (i <= CLQ_STAGE_BIAS && output->stage.operands)
            parameters[i] = output->stage.operands[i];
        by_column |= i != CLQ_STAGE_ROW_SCALE && varies(&parameters[i]);
    }
    const bool by_row = varies(&parameters[CLQ_STAGE_ROW_SCALE]), rows_alike = by_column && !by_row;
    const int64_t joined = rows_alike ? clq_rows_to_join(plan, sums, output->columns) : 1;
    for (int i = 0; i < CLQ_COUNT(parameters); i++) {
        if (!clq_plan_repeated(plan, &parameters[i], joined)) return false;
    }
    clq_output rows = *output;
    rows.stage.operands = parameters;
    rows.bias = parameters[CLQ_STAGE_BIAS + 1];
    rows.columns *= joined;

    clq_launch launch = {.path = "epilogue/requantize.cl"};
    clq_pass_tensor(&launch, sums);
    if (!clq_plan_epilogue(plan, &launch, &rows, NULL)) return false;
    clq_pass_long(&launch, by_column);
    clq_define_known(plan, &launch, "BY_COLUMN", by_column);
    return (rows_alike ? clq_plan_map_by_columns : clq_plan_map)(
        plan, &launch, sums, &rows.result, by_column || by_row ? rows.columns : clq_count(sums));
}

bool clq_plan_wide_requantize(clq_plan *plan, const clq_tensor *sums, int b_planes,
                              const clq_output *output) {
    const int64_t runs = sums->dtype == CLQ_INT64 ? 0 : sums->shape.size[0];
    clq_launch launch = {.path = "epilogue/wide_requantize.cl"};
    clq_pass_bytes(&launch, sums);
    clq_pass_long(&launch, runs);
    clq_pass_long(&launch, runs ? clq_count(sums) / runs : 0);
    clq_pass_long(&launch, b_planes);
    return clq_plan_epilogue(plan, &launch, output, NULL) &&
           clq_plan_vectors(plan, &launch, clq_shape_count(&output->rows), output->columns);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_shape *shape = &arguments->operands[ACC].shape;
    const clq_shape rows = clq_shape_without_last(shape, 1);
    clq_dtype dtype;
    if (!clq_check_stage(&arguments->operands[STAGE], arguments->options, &rows,
                         clq_shape_size(shape, -1), &dtype, status)) {
        return false;
    }
    results[0] = clq_tensor_of(dtype, shape);
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *acc = &arguments->operands[ACC];
    const clq_output output = {
        .stage = {&arguments->operands[STAGE], arguments->options},
        .result = results[0],
        .rows = clq_shape_without_last(&acc->shape, 1),
        .columns = clq_shape_size(&acc->shape, -1),
        .wide_bits = acc->dtype == CLQ_INT64 ? 64 : 0,
    };
    return output.wide_bits ? clq_plan_wide_requantize(plan, acc, 1, &output)
                            : clq_plan_requantize(plan, acc, &output);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_narrow(&arguments->operands[ACC], 0, window, 0);
    clq_narrow_stage(&arguments->operands[STAGE], window);
}

const clq_operator clq_op_requantize = {
    .name = "requantize",
    .operands = {{"acc", CLQ_SUMS, CLQ_DENSE}, CLQ_STAGE_OPERANDS},
    .options = {CLQ_STAGE_OPTIONS},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
