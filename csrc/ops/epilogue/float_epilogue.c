#include "ops/epilogue/float_epilogue.h"

#include "plan/copy.h"

enum { ALPHA, BETA, ACTIVATION, ACTIVATION_A, ACTIVATION_B };

bool clq_check_float_types(const clq_tensor *a, const clq_tensor *b, const char *a_name,
                           const char *b_name, clq_dtype *dtype, clq_status *status) {
    *dtype = a->dtype == CLQ_FLOAT16 ? CLQ_FLOAT16 : CLQ_FLOAT32;
    return (a->dtype == CLQ_FLOAT16) == (b->dtype == CLQ_FLOAT16) ||
           clq_fail(status, CLQ_TYPE_ERROR, "%s is %s but %s is %s. Give them one type with astype",
                    a_name, clq_dtypes[a->dtype].name, b_name, clq_dtypes[b->dtype].name);
}

/* Makes the addend whole rows, which the result's rows take in turn. */
static bool plan_addend(clq_plan *plan, const clq_float_output *output, clq_tensor *addend) {
    int axes = addend->shape.ndim;
    while (axes > 0 && clq_shape_size(&addend->shape, -axes) == 1) axes--;
    if (axes == 0 && output->columns > 1) axes = 1;
    clq_shape repeated = output->shape;
    for (int axis = 0; axis < repeated.ndim - axes; axis++) repeated.size[axis] = 1;
    *addend = clq_broadcast_to(addend, &repeated);
    return clq_plan_dense(plan, addend, addend->dtype);
}

static void pass_runs(clq_launch *launch, const clq_run_scales *runs) {
    const int64_t steps[2] = {runs->line_step, runs->run_step};
    const int64_t groups[2] = {runs->matrix_step,
                               clq_max(clq_min(runs->group_lines, INT32_MAX), 1)};
    clq_pass_tensor(launch, &runs->scales);
    clq_pass(launch, steps, sizeof steps);
    clq_pass(launch, groups, sizeof groups);
}

static void pass_scaling(clq_launch *launch, const clq_scaling *scaling) {
    enum { BITS_OF_ONE = 0x3f800000 };
    clq_define(launch, "SCALED", 1);
    if (scaling->adds_initial_last) clq_define(launch, "ADDS_INITIAL_LAST", 1);
    clq_pass_parameter(launch, &scaling->rows, BITS_OF_ONE);
    clq_pass_parameter(launch, &scaling->columns, BITS_OF_ONE);
    clq_pass_tensor(launch, &scaling->initial);
    pass_runs(launch, &scaling->a);
    pass_runs(launch, &scaling->b);
    clq_pass_long(launch, scaling->interval);
}

static bool has_addend(const clq_float_output *output) {
    return clq_is_given(&output->addend) && (float)output->options[BETA].floating != 0;
}

void clq_define_float_steps(clq_launch *launch, const clq_float_output *output) {
    enum { NO_ADDEND, ONE_ROW, ANY_ADDEND };
    const clq_scaling *scaling = output->scaling;
    const int64_t count = clq_count(&output->addend);
    const bool is_row = count == 1 || (count == output->columns &&
                                       count == clq_shape_size(&output->addend.shape, -1));
    clq_define(launch, "ADDEND_FORM",
               !has_addend(output) ? NO_ADDEND
               : is_row            ? ONE_ROW
                                   : ANY_ADDEND);
    clq_define(launch, "ONE_COLUMN_SCALE",
               scaling && (!clq_is_given(&scaling->columns) || clq_count(&scaling->columns) == 1));
    clq_define(launch, "UNIT_ALPHA", scaling && (float)output->options[ALPHA].floating == 1);
}

bool clq_plan_float_epilogue(clq_plan *plan, clq_launch *launch, const clq_float_output *output) {
    const clq_option *options = output->options;
    const float factors[4] = {(float)options[ALPHA].floating, (float)options[BETA].floating,
                              (float)options[ACTIVATION_A].floating,
                              (float)options[ACTIVATION_B].floating};
    clq_tensor addend = {0};
    if (has_addend(output)) {
        addend = output->addend;
        if (!plan_addend(plan, output, &addend)) return false;
        if (addend.dtype != output->result.dtype) clq_define_type(launch, "ADDEND", addend.dtype);
    }
    clq_define_type(launch, "FLOAT", output->result.dtype);
    clq_define_word(launch, "ACTIVATE", "activate_", clq_activations[options[ACTIVATION].integer]);
    if (output->half_steps) clq_define(launch, "HALF_STEPS", 1);
    clq_pass_tensor(launch, &output->result);
    clq_pass_tensor(launch, &addend);
    clq_pass_long(launch, clq_max(clq_count(&addend) / output->columns, 1));
    clq_pass_long(launch, output->columns);
    clq_pass(launch, factors, sizeof factors);
    if (output->scaling) pass_scaling(launch, output->scaling);
    return true;
}
