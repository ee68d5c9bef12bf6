/* Functions of plain integers and floats, and conversions between their types. */
#include <math.h>

#include "ops/general/general.h"

#define TYPES (CLQ_NUMBERS | CLQ_ONLY(CLQ_FLOAT16))

enum { A, B };
enum { FUNCTION, DTYPE, LOW, HIGH, FLUSHES, UNGUARDED };

static const char *const FUNCTIONS[] = {CLQ_FUNCTIONS(CLQ_WORD_OF) NULL};

static bool is_among(int64_t function, int first, int last) {
    return first <= function && function <= last;
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *a = &arguments->operands[A], *b = &arguments->operands[B];
    const clq_option *options = arguments->options;
    const int64_t function = options[FUNCTION].integer;
    const bool is_binary = function < clq_general_floor;
    const bool is_masked = function == clq_general_bit_and && b->dtype == CLQ_INT8;
    if (b->dtype != (is_binary ? a->dtype : CLQ_ABSENT) && !is_masked) {
        return clq_fail(status, CLQ_TYPE_ERROR, "%s takes %s", FUNCTIONS[function],
                        is_binary ? "two operands of one type" : "one operand");
    }
    if (!clq_holds_floats(a) && is_among(function, clq_general_prelu, clq_general_cos)) {
        return clq_fail(status, CLQ_TYPE_ERROR, "%s does not take %s", FUNCTIONS[function],
                        clq_dtypes[a->dtype].name);
    }
    const bool converts = options[DTYPE].given && function > clq_general_bit_xor;
    clq_dtype dtype = converts ? (clq_dtype)options[DTYPE].integer : a->dtype;
    if (is_among(function, clq_general_equal, clq_general_less_equal)) dtype = CLQ_BOOL;
    return clq_check_pair(a, is_binary ? b : a, dtype, results, status);
}

static int64_t saturated(double limit) {
    return limit > -0x1p63 ? limit < 0x1p63 ? (int64_t)limit : INT64_MAX : INT64_MIN;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *a = &arguments->operands[A], *b = &arguments->operands[B], result = results[0];
    const clq_option *options = arguments->options;
    if (options[FUNCTION].integer <= clq_general_bit_xor && clq_holds_floats(a))
        a->dtype = result.dtype = clq_bits_of(a->dtype);
    const bool is_guarded =
        is_among(options[FUNCTION].integer, clq_general_divide, clq_general_floor_modulo) &&
        !clq_holds_floats(a) && !options[UNGUARDED].integer;
    clq_tensor fault = {0};
    if (is_guarded && !clq_plan_flag(plan, &fault)) return false;

    const double low = options[LOW].given ? options[LOW].floating : -INFINITY;
    const double high = options[HIGH].given ? options[HIGH].floating : INFINITY;
    const float float_limits[] = {(float)low, (float)high};
    const int64_t limits[] = {saturated(low), saturated(high)};
    clq_launch launch = {.path = "general/elementwise.cl"};
    clq_pass_long(&launch, options[FUNCTION].integer);
    clq_pass_long(&launch, options[FLUSHES].integer);
    clq_pass(&launch, float_limits, sizeof float_limits);
    clq_pass(&launch, limits, sizeof limits);
    clq_pass_tensor(&launch, &fault);
    return clq_plan_pairs(plan, &launch, a, clq_is_given(b) ? b : a, &result) &&
           (!is_guarded ||
            clq_plan_guard(plan, &fault, CLQ_VALUE_ERROR, "an integer is divided by 0"));
}

const clq_operator clq_op_elementwise = {
    .name = "elementwise",
    .operands = {{"a", TYPES, CLQ_STRIDED}, {"b", TYPES | CLQ_OPTIONAL, CLQ_STRIDED}},
    .options =
        {
            {.name = "function", .kind = CLQ_WORD, .words = FUNCTIONS},
            {.name = "dtype", .kind = CLQ_DTYPE, .types = TYPES},
            CLQ_FLOATING_OPTION("low"),
            CLQ_FLOATING_OPTION("high"),
            CLQ_INTEGER_OPTION("flushes"),   /* subnormals count as zeros */
            CLQ_INTEGER_OPTION("unguarded"), /* the caller knows that no divisor is 0 */
        },
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
};
