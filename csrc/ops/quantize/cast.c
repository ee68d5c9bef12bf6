#include "ops/quantize/cast.h"

#include "plan/streams.h"

enum { DTYPE, ROUNDING, SATURATE, SEED, FIRST_INDEX };
enum { SATURATES = 16, IS_SCALED = 32 }; /* as in the kernel */

int64_t clq_random_key(int64_t seed, int64_t first_index) {
    uint64_t z = (uint64_t)seed;
    z = (z ^ z >> 30U) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27U) * UINT64_C(0x94d049bb133111eb);
    return (int64_t)((z ^ z >> 31U) + (uint64_t)first_index * UINT64_C(0x9e3779b97f4a7c15));
}

void clq_narrow_indexes(clq_window *window, clq_option *first_index) {
    const clq_shape *whole = &window->whole;
    for (int axis = 1; axis < whole->ndim; axis++) clq_window_widen(window, axis);
    if (whole->ndim)
        first_index->integer += window->start[0] * clq_shape_product(whole, 1, whole->ndim);
}

static int traits_of(const clq_tensor *tensor, const clq_element *element) {
    if (!element) element = clq_element_of(tensor->dtype);
    if (element) return clq_element_traits(element);
    const bool is_half = tensor->dtype == CLQ_FLOAT16;
    return clq_element_traits(
        &(clq_element){.mantissa_bits = is_half ? 10 : 7, .bias = is_half ? 15 : 127});
}

static clq_launch launch_of(const clq_plan *plan, const clq_tensor *from, int from_traits,
                            const clq_tensor *to, int to_traits, int choices, int64_t key) {
    clq_launch launch = {.path = "quantize/cast.cl"};
    clq_define_type(&launch, "SOURCE", clq_item_size(from) == 1 ? CLQ_UINT8 : from->dtype);
    clq_define_type(&launch, "RESULT", clq_item_size(to) == 1 ? CLQ_UINT8 : to->dtype);
    clq_define_known(plan, &launch, "SOURCE_TRAITS", from_traits);
    clq_define_known(plan, &launch, "RESULT_TRAITS", to_traits);
    clq_define_known(plan, &launch, "CHOICES", choices);
    clq_pass_tensor(&launch, from);
    clq_pass_tensor(&launch, to);
    const int32_t numbers[4] = {from_traits, to_traits, choices};
    clq_pass(&launch, numbers, sizeof numbers);
    clq_pass_long(&launch, key);
    return launch;
}

static bool plan_unscaled(clq_plan *plan, clq_launch *launch, const clq_tensor *from,
                          const clq_tensor *to) {
    const clq_channels whole = {.outer = 1, .channels = 1, .inner = clq_count(from)};
    clq_tensor absent = {0};
    return clq_plan_channels(plan, launch, &whole, &absent, &absent, from, to);
}

bool clq_plan_cast(clq_plan *plan, const clq_tensor *from, const clq_element *from_element,
                   const clq_tensor *to, const clq_element *to_element) {
    clq_launch launch = launch_of(plan, from, traits_of(from, from_element), to,
                                  traits_of(to, to_element), SATURATES, 0);
    return plan_unscaled(plan, &launch, from, to);
}

bool clq_plan_scaled_cast(clq_plan *plan, const clq_tensor *from, const clq_tensor *to,
                          const clq_channels *channels, clq_tensor *scale, int rounding,
                          bool saturates) {
    clq_launch launch = launch_of(plan, from, traits_of(from, NULL), to, traits_of(to, NULL),
                                  rounding | IS_SCALED | (saturates ? SATURATES : 0), 0);
    clq_tensor no_zero_point = {0};
    return clq_plan_channels(plan, &launch, channels, scale, &no_zero_point, from, to);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_option *dtype = &arguments->options[DTYPE];
    results[0] = clq_tensor_of((clq_dtype)dtype->integer, &arguments->operands[0].shape);
    return dtype->given || clq_fail(status, CLQ_TYPE_ERROR, "dtype is missing");
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *x = &arguments->operands[0];
    const clq_option *options = arguments->options;
    const int choices =
        (int)options[ROUNDING].integer | (options[SATURATE].integer ? SATURATES : 0);
    clq_launch launch =
        launch_of(plan, x, traits_of(x, NULL), results, traits_of(results, NULL), choices,
                  clq_random_key(options[SEED].integer, options[FIRST_INDEX].integer));
    return plan_unscaled(plan, &launch, x, results);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    if (arguments->options[ROUNDING].integer == CLQ_STOCHASTIC)
        clq_narrow_indexes(window, &arguments->options[FIRST_INDEX]);
    clq_narrow(&arguments->operands[0], 0, window, 0);
}

const clq_operator clq_op_cast = {
    .name = "cast",
    .operands = {{"x", CLQ_ANY_FLOAT | CLQ_BYTE_FLOATS, CLQ_DENSE}},
    .options =
        {
            {.name = "dtype", .kind = CLQ_DTYPE, .types = CLQ_FLOATS | CLQ_BYTE_FLOATS},
            {.name = "rounding", .kind = CLQ_WORD, .words = clq_format_roundings},
            CLQ_INTEGER_OPTION("saturate"),
            CLQ_INTEGER_OPTION("seed"),
            CLQ_INTEGER_OPTION("first_index"),
        },
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
