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

bool clq_plan_float_epilogue(clq_plan *plan, clq_launch *launch, const clq_float_output *output) {
    const clq_option *options = output->options;
    const float factors[4] = {(float)options[ALPHA].floating, (float)options[BETA].floating,
                              (float)options[ACTIVATION_A].floating,
                              (float)options[ACTIVATION_B].floating};
    clq_tensor addend = {0};
    if (clq_is_given(&output->addend) && factors[1] != 0) {
        addend = output->addend;
        if (!plan_addend(plan, output, &addend)) return false;
    }
    clq_define_type(launch, "FLOAT", output->result.dtype);
    clq_define_word(launch, "ACTIVATE", "activate_", clq_activations[options[ACTIVATION].integer]);
    if (output->half_steps) clq_define(launch, "HALF_STEPS", 1);
    clq_pass_tensor(launch, &output->result);
    clq_pass_tensor(launch, &addend);
    clq_pass_long(launch, clq_max(clq_count(&addend) / output->columns, 1));
    clq_pass_long(launch, output->columns);
    clq_pass(launch, factors, sizeof factors);
    return true;
}
