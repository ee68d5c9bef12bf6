/* PRELU and SQUARED_DIFFERENCE on codes, and a MUL whose shift overflows. */
#include "ops/general/general.h"
#include "ops/nn/nn.h"

enum { A, B };
enum {
    FUNCTION,
    INPUT_FACTORS,
    MULTIPLIER = INPUT_FACTORS + 4,
    SHIFT,
    ZERO_POINTS,
    RESULT = ZERO_POINTS + 2
};

static const char *const FUNCTIONS[] = {"prelu", "squared_difference", "mul", NULL};

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    return clq_check_pair(&operands[A], &operands[B], operands[A].dtype, results, status);
}

static void pass_int2(clq_launch *launch, const clq_option *first) {
    const int32_t values[] = {(int32_t)first[0].integer, (int32_t)first[1].integer};
    clq_pass(launch, values, sizeof values);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_option *options = arguments->options;
    clq_launch launch = {.path = "tflite/fixed_point_binary.cl"};
    clq_pass_long(&launch, options[FUNCTION].integer);
    clq_pass_int4(&launch, &options[INPUT_FACTORS]);
    pass_int2(&launch, &options[MULTIPLIER]);
    pass_int2(&launch, &options[ZERO_POINTS]);
    clq_pass_int4(&launch, &options[RESULT]);
    return clq_plan_pairs(plan, &launch, &arguments->operands[A], &arguments->operands[B], results);
}

const clq_operator clq_op_fixed_point_binary = {
    .name = "fixed_point_binary",
    .operands = {{"a", CLQ_CODES, CLQ_STRIDED}, {"b", CLQ_BYTES, CLQ_STRIDED}},
    .options =
        {
            {.name = "function", .kind = CLQ_WORD, .words = FUNCTIONS},
            CLQ_INTEGER_OPTION("a_multiplier"),
            CLQ_INTEGER_OPTION("a_shift"),
            CLQ_INTEGER_OPTION("b_multiplier"),
            CLQ_INTEGER_OPTION("b_shift"),
            CLQ_INTEGER_OPTION("multiplier"),
            CLQ_INTEGER_OPTION("shift"),
            CLQ_INTEGER_OPTION("a_zero_point"),
            CLQ_INTEGER_OPTION("b_zero_point"),
            CLQ_INTEGER_OPTION("zero_point"),
            CLQ_INTEGER_OPTION("low"),
            CLQ_INTEGER_OPTION("high"),
        },
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
};
