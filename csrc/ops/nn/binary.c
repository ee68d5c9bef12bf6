/* Add, subtract and multiply, on codes that broadcast. */
#include "ops/common/checks.h"
#include "ops/nn/nn.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { A, B };
enum { INPUTS = 0, OUTPUT = 4, CODES = 8, SCALE = 12 }; /* the first of each group of options */
static const char *const METHODS[] = {"sum",         "difference",    "product",
                                      "shifted_sum", "float_product", NULL};

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *a = &arguments->operands[A], *b = &arguments->operands[B];
    if (a->dtype != b->dtype) {
        return clq_fail(status, CLQ_TYPE_ERROR,
                        "a is %s but b is %s. Give them one type with nn.rescale",
                        clq_dtypes[a->dtype].name, clq_dtypes[b->dtype].name);
    }
    clq_shape shape;
    if (!clq_shape_broadcast(&a->shape, &b->shape, &shape)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "a has shape %s and b has shape %s, which do not broadcast",
                        clq_shape_text(&a->shape).text, clq_shape_text(&b->shape).text);
    }
    results[0] = clq_tensor_of(a->dtype, &shape);
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_option *options = arguments->options;
    clq_tensor a = clq_broadcast_to(&arguments->operands[A], &results[0].shape);
    clq_tensor b = clq_broadcast_to(&arguments->operands[B], &results[0].shape);
    clq_merge_axes(&a, &b);
    const int last = a.shape.ndim - 1;
    clq_tensor outer;
    if (!clq_plan_axis_table(plan, &a, &b, last, &outer)) return false;

    const int64_t steps[] = {a.stride[last], b.stride[last]};
    const float scale = (float)options[SCALE].floating;
    clq_launch launch = {.path = "nn/binary.cl"};
    clq_pass_codes(&launch, &a);
    clq_pass_tensor(&launch, &b);
    clq_pass_tensor(&launch, &results[0]);
    clq_pass(&launch, steps, sizeof steps);
    clq_pass_tensor(&launch, &outer);
    clq_pass_long(&launch, last);
    clq_pass_int4(&launch, &options[INPUTS]);
    clq_pass_int4(&launch, &options[OUTPUT]);
    clq_pass_int4(&launch, &options[CODES]);
    clq_pass(&launch, &scale, sizeof scale);
    return clq_plan_vectors(plan, &launch, clq_shape_product(&a.shape, 0, last),
                            a.shape.size[last]);
}

const clq_operator clq_op_nn_binary = {
    .name = "nn_binary",
    .operands = {{"a", CLQ_BYTES, CLQ_DENSE}, {"b", CLQ_BYTES, CLQ_DENSE}},
    .options =
        {
            [INPUTS] = CLQ_INTEGER_OPTION("a_multiplier"),
            CLQ_INTEGER_OPTION("a_shift"),
            CLQ_INTEGER_OPTION("b_multiplier"),
            CLQ_INTEGER_OPTION("b_shift"),
            [OUTPUT] = CLQ_INTEGER_OPTION("multiplier"),
            CLQ_INTEGER_OPTION("shift"),
            CLQ_INTEGER_OPTION("zero_point"),
            {.name = "method", .kind = CLQ_WORD, .words = METHODS},
            [CODES] = CLQ_INTEGER_OPTION("a_zero_point"),
            CLQ_INTEGER_OPTION("b_zero_point"),
            CLQ_INTEGER_OPTION("low"),
            CLQ_INTEGER_OPTION("high"),
            [SCALE] = CLQ_FLOATING_OPTION("scale"),
        },
    .variants = &clq_only_portable,
    .elementwise = 1U << A | 1U << B,
    .check = check,
    .plan = plan_call,
    .narrow = clq_narrow_elementwise,
};
