/* The QUANTIZE of LiteRT's delegate, which multiplies by a reciprocal instead of dividing, and that
 * of its optimized kernels, which does some of each. */
#include "ops/chain/elementwise.h"
#include "ops/quantize/quantize.h"
#include "plan/segments.h"

enum { DATA };
enum { DTYPE, ZERO_POINT, LOW, HIGH, STRAY, REACH, FACTOR, SCALE, REACH_OF_REST };

#define CODE_OPTIONS(codes) \
    {.name = "dtype", .kind = CLQ_DTYPE, .types = (codes)}, CLQ_INTEGER_OPTION("zero_point"), \
        CLQ_INTEGER_OPTION("low"), CLQ_INTEGER_OPTION("high"), CLQ_STRAY_OPTIONS

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *data = &arguments->operands[DATA];
    results[0] = clq_tensor_of((clq_dtype)arguments->options[DTYPE].integer, &data->shape);
    (void)status;
    return true;
}

static void pass_codes(clq_launch *launch, const clq_tensor *codes, const clq_option *options) {
    clq_pass_tensor(launch, codes);
    for (int i = ZERO_POINT; i <= HIGH; i++) clq_pass_long(launch, options[i].integer);
    const clq_strays strays = clq_strays_of(&options[STRAY]);
    clq_pass(launch, &strays, sizeof strays);
}

static bool as_layer(const clq_variant *variant, const clq_arguments *arguments,
                     const clq_tensor *result, clq_layer *layer) {
    (void)variant;
    const clq_option *options = arguments->options;
    const clq_code_stage codes = {result->dtype, 0, (int)options[ZERO_POINT].integer,
                                  (int)options[LOW].integer, (int)options[HIGH].integer};
    const clq_quantizing how = {.scale = (float)options[FACTOR].floating,
                                .strays = clq_strays_of(&options[STRAY])};
    return clq_describe_quantizing(&arguments->operands[DATA], how, &codes, layer);
}

static bool plan_floats(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const float factor = (float)arguments->options[FACTOR].floating;
    clq_launch launch = {.path = "tflite/quantize_by_factor.cl"};
    clq_pass_tensor(&launch, &arguments->operands[DATA]);
    clq_pass(&launch, &factor, sizeof factor);
    pass_codes(&launch, &results[0], arguments->options);
    return clq_plan_vectors(plan, &launch, 1, clq_count(&results[0]));
}

const clq_operator clq_op_quantize_by_factor = {
    .name = "quantize_by_factor",
    .operands = {{"x", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE}},
    .options = {CODE_OPTIONS(CLQ_BYTES), {.name = "factor", .kind = CLQ_FLOATING}},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_floats,
    .as_layer = as_layer,
};

static bool plan_in_eights(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_option *options = arguments->options;
    const float scale_and_factor[2] = {(float)options[SCALE].floating,
                                       (float)options[FACTOR].floating};
    const int64_t length = clq_shape_size(&results[0].shape, -1);
    clq_launch launch = {.path = "tflite/quantize_in_eights.cl"};
    clq_define_type(&launch, "CODE", clq_bits_of(results[0].dtype));
    clq_pass_tensor(&launch, &arguments->operands[DATA]);
    clq_pass(&launch, scale_and_factor, sizeof scale_and_factor);
    pass_codes(&launch, &results[0], options);
    const float reach_of_rest = (float)options[REACH_OF_REST].floating;
    clq_pass(&launch, &reach_of_rest, sizeof reach_of_rest);
    return clq_plan_vectors(plan, &launch, clq_count(&results[0]) / length, length);
}

const clq_operator clq_op_quantize_in_eights = {
    .name = "quantize_in_eights",
    .operands = {{"x", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE}},
    .options = {CODE_OPTIONS(CLQ_FACTORS), CLQ_FLOATING_OPTION("factor"),
                CLQ_FLOATING_OPTION("scale"), CLQ_FLOATING_OPTION("reach_of_rest")},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_in_eights,
};
