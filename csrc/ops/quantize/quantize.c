#include "ops/quantize/quantize.h"

#include <math.h>

#include "ops/chain/elementwise.h"
#include "ops/common/checks.h"
#include "ops/quantize/cast.h"

enum { X, SCALE, ZERO_POINT };
enum { DTYPE = CLQ_CHANNEL_OPTION_COUNT, ROUNDING, LOW, HIGH, OVERFLOWS, STRAY };

const char *const clq_roundings[] = {"half_even", "half_away", "half_up",
                                     "floor",     "truncate",  NULL};

clq_strays clq_strays_of(const clq_option *both) {
    return (clq_strays){.steps = (float)both[0].floating,
                        .reach = both[1].given ? (float)both[1].floating : INFINITY};
}

static clq_launch launch_of(const clq_tensor *x, const clq_tensor *codes, int64_t rounding,
                            int64_t low, int64_t high, clq_strays strays) {
    const int32_t limits[2] = {(int32_t)low, (int32_t)high};
    clq_launch launch = {.path = "quantize/quantize.cl"};
    clq_define_type(&launch, "FLOAT", x->dtype);
    clq_define_type(&launch, "CODE", codes->dtype);
    clq_define_word(&launch, "ROUND", "round_", clq_roundings[rounding]);
    clq_pass_tensor(&launch, x);
    clq_pass_tensor(&launch, codes);
    clq_pass(&launch, limits, sizeof limits);
    clq_pass(&launch, &strays, sizeof strays);
    return launch;
}

bool clq_plan_quantize_tensor(clq_plan *plan, const clq_tensor *x, clq_tensor *scale,
                              const clq_tensor *codes) {
    const clq_channels whole = {.outer = 1, .channels = 1, .inner = clq_count(x)};
    clq_tensor no_zero_point = {0};
    const int high = codes->dtype == CLQ_INT16 ? INT16_MAX : INT8_MAX;
    clq_launch launch =
        launch_of(x, codes, CLQ_HALF_EVEN, -high - 1, high, (clq_strays){.reach = INFINITY});
    return clq_plan_channels(plan, &launch, &whole, scale, &no_zero_point, x, codes);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    results[0] = clq_tensor_of((clq_dtype)arguments->options[DTYPE].integer, &operands[X].shape);
    return clq_check_zero_point("zero_point", &operands[ZERO_POINT], results[0].dtype, status) &&
           clq_check_channels(&operands[X].shape, &operands[SCALE], arguments->options, status);
}

static bool is_one_on_host(const clq_tensor *parameter) {
    return parameter->host && clq_count(parameter) == 1;
}

static bool as_layer(const clq_variant *variant, const clq_arguments *arguments,
                     const clq_tensor *result, clq_layer *layer) {
    (void)variant;
    if (clq_element_of(result->dtype)) return false;
    const clq_tensor *scale = &arguments->operands[SCALE], *zero = &arguments->operands[ZERO_POINT];
    const clq_option *options = arguments->options;
    if (!is_one_on_host(scale) || !is_one_on_host(zero) ||
        options[ROUNDING].integer > CLQ_HALF_AWAY)
        return false;
    const union {
        uint32_t bits;
        float value;
    } divisor = {(uint32_t)clq_scalar_bits(scale)};
    const int sign_bit = clq_sign_bit(zero->dtype);
    const clq_code_stage codes = {result->dtype, 0,
                                  ((int)clq_scalar_bits(zero) ^ sign_bit) - sign_bit,
                                  (int)options[LOW].integer, (int)options[HIGH].integer};
    const clq_quantizing how = {true, options[ROUNDING].integer == CLQ_HALF_AWAY, divisor.value,
                                clq_strays_of(&options[STRAY])};
    return clq_describe_quantizing(&arguments->operands[X], how, &codes, layer);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *operands = arguments->operands;
    const clq_option *options = arguments->options;
    clq_channels channels;
    if (!clq_channels_of(&operands[X].shape, options, &channels, plan->status)) return false;
    if (clq_element_of(results[0].dtype)) {
        return clq_plan_scaled_cast(plan, &operands[X], &results[0], &channels, &operands[SCALE],
                                    (int)options[ROUNDING].integer, !options[OVERFLOWS].integer);
    }
    clq_launch launch =
        launch_of(&operands[X], &results[0], options[ROUNDING].integer, options[LOW].integer,
                  options[HIGH].integer, clq_strays_of(&options[STRAY]));
    return clq_plan_channels(plan, &launch, &channels, &operands[SCALE], &operands[ZERO_POINT],
                             &operands[X], &results[0]);
}

const clq_operator clq_op_quantize = {
    .name = "quantize",
    .operands =
        {
            {"x", CLQ_ANY_FLOAT, CLQ_DENSE},
            {"scale", CLQ_ONLY(CLQ_FLOAT32), CLQ_PARAMETER},
            {"zero_point", CLQ_OPTIONAL | CLQ_CODES, CLQ_PARAMETER},
        },
    .options =
        {
            CLQ_CHANNEL_OPTIONS,
            {.name = "dtype", .kind = CLQ_DTYPE, .types = CLQ_CODES | CLQ_SMALL_FLOATS},
            {.name = "rounding", .kind = CLQ_WORD, .words = clq_roundings},
            {.name = "low", .kind = CLQ_INTEGER},
            {.name = "high", .kind = CLQ_INTEGER},
            {.name = "overflows", .kind = CLQ_INTEGER},
            CLQ_STRAY_OPTIONS,
        },
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = clq_narrow_channels,
    .as_layer = as_layer,
};
