#include "ops/chain/variants.h"

#include <string.h>

#include "ops/chain/dense.h"
#include "ops/chain/launches.h"
#include "ops/common/checks.h"
#include "ops/operators.h"
#include "plan/call.h"

#define VARIANT(word, features, ...) \
    .name = (word), .path = "chain/" word ".cl", .needs = (features), \
    .details = &(const clq_chain_machine) { \
        __VA_ARGS__ \
    }

static const clq_variant VARIANTS[] = {
    {VARIANT("x86_avx512_vnni", CLQ_X86_AVX512_VNNI, 16, 1, 0, 64, 64, 40)},
    {VARIANT("x86_avx_vnni", CLQ_X86_AVX_VNNI, 8, 1, 0, 48, 56, 30)},
    {VARIANT("x86_avx512", CLQ_X86_AVX512, 16, 2, 0, 28, 32, 40)},
    {VARIANT("x86_avx2", CLQ_X86_AVX2, 8, 2, 0, 22, 28, 30)},
    {VARIANT("aarch64_sdot", CLQ_AARCH64_SDOT, 4, 1, 128, 24, 28, 0), .emulable = true,
     .untried = true},
    {VARIANT("portable", 0, 4, 2, 0, 6, 4, 0)},
};

static bool plan_known_case(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_layer layer = {0};
    (void)clq_operator_named("conv2d")->as_layer(plan->variant, arguments, results, &layer);
    return clq_plan_layer(plan, plan->variant, &layer, results);
}

static void set_option(clq_call *call, const char *name, int64_t value) {
    for (int i = 0; i < CLQ_MAX_OPTIONS && call->op->options[i].name; i++) {
        if (strncmp(call->op->options[i].name, name, strlen(name)) == 0)
            call->arguments.options[i] = (clq_option){.given = true, .integer = value};
    }
}

static void set_operand(clq_call *call, const char *name, clq_dtype dtype, clq_shape shape,
                        void *elements) {
    int i = 0;
    while (strcmp(call->op->operands[i].name, name) != 0) i++;
    call->arguments.operands[i] = clq_tensor_of(dtype, &shape);
    call->arguments.operands[i].host = elements;
}

/* Over a row of pixels, with filters that are one tap high. The sums are divided by 1024. */
static bool convolves_rightly(clq_context *context, const clq_variant *variant, int taps, int depth,
                              clq_status *status) {
    enum { PIXELS = 19, FILTERS = 110, HALF_EVEN = 3 };
    const int groups = depth > 1 ? 1 : FILTERS, channels = groups * depth;
    int8_t codes[2 * PIXELS * FILTERS], expected[PIXELS][FILTERS];
    int8_t *w = codes + (ptrdiff_t)(PIXELS + taps) * channels;
    float scale = 0x1p-10F;
    clq_fill_with_pattern(codes, sizeof codes);
    for (int i = 0; i < PIXELS * FILTERS; i++) {
        const int pixel = i / FILTERS, filter = i % FILTERS;
        int sum = 1 << 20;
        for (int k = 0; k < taps * depth; k++) {
            sum += codes[(pixel + k / depth) * channels + filter % groups + k % depth] *
                   w[filter * taps * depth + k];
        }
        const int code = (sum + 511 + sum / 1024 % 2) / 1024 - 1024;
        expected[pixel][filter] = (int8_t)clq_max(clq_min(code, 127), -128);
    }
    clq_operator op = *clq_operator_named("conv2d");
    op.plan = plan_known_case;
    clq_call call = {.op = &op, .unchecked_variant = variant};
    set_operand(&call, "x", CLQ_INT8, (clq_shape){4, {1, 1, PIXELS + taps - 1, channels}}, codes);
    set_operand(&call, "w", CLQ_INT8, (clq_shape){4, {FILTERS, 1, taps, depth}}, w);
    set_operand(&call, "scale", CLQ_FLOAT32, (clq_shape){0}, &scale);
    set_option(&call, "groups", groups);
    set_option(&call, "stride", 1);
    set_option(&call, "dilation", 1);
    set_option(&call, "dtype", CLQ_INT8);
    set_option(&call, "rounding", HALF_EVEN);
    set_option(&call, "low", -128);
    set_option(&call, "high", 127);
    return clq_call_expect(&call, context, expected, status);
}

/* A dense layer with panels of each width, and a depthwise one, whose lanes are in the order that
 * the host expects only if the compiler targets the variant's instructions. */
static bool known_answer(clq_context *context, const clq_variant *variant, clq_status *status) {
    return convolves_rightly(context, variant, 1, 22, status) &&
           convolves_rightly(context, variant, 5, 1, status);
}

const clq_variant_table clq_chain_variants = {VARIANTS, CLQ_COUNT(VARIANTS), known_answer};

const clq_variant *clq_chain_variant(clq_context *context, const clq_variant *asked,
                                     clq_status *status) {
    if (context->device.kind != CLQ_CPU) return NULL;
    if (!asked || !asked->path || asked->needs & CLQ_X86_AMX)
        return clq_variant_choose(context, &clq_chain_variants, NULL, 0, 1, status);
    for (const clq_variant *each = VARIANTS; each < VARIANTS + CLQ_COUNT(VARIANTS); each++) {
        if (strcmp(each->name, asked->name) == 0)
            return clq_variant_is_usable(context, &clq_chain_variants, each, status) ? each : NULL;
    }
    return NULL;
}

const clq_variant *clq_likely_chain_variant(const clq_context *context) {
    const clq_variant *variant = VARIANTS;
    while (!clq_variant_is_offered(context, variant)) variant++;
    return variant;
}

static bool describe_call(const clq_plan *plan, clq_layer_describer *describe,
                          const clq_variant *variant, const clq_arguments *arguments,
                          const clq_tensor *result, clq_layer *layer) {
    *layer = (clq_layer){0};
    return describe(variant, arguments, result, layer) && clq_chain_takes(layer) &&
           clq_cycles_lost(layer, variant, clq_plan_device(plan), plan->hints.keeps_derived) == 0;
}

const clq_variant *clq_call_as_layer(clq_plan *plan, clq_layer_describer *describe,
                                     const clq_arguments *arguments, const clq_tensor *result,
                                     clq_layer *layer) {
    /* Choosing a variant builds its program, so first see whether there is any use for one. */
    if (clq_plan_device(plan)->kind != CLQ_CPU ||
        !describe_call(plan, describe, clq_likely_chain_variant(plan->context), arguments, result,
                       layer)) {
        return NULL;
    }
    const clq_variant *variant = clq_chain_variant(plan->context, plan->variant, plan->status);
    return variant && describe_call(plan, describe, variant, arguments, result, layer) ? variant
                                                                                       : NULL;
}
