#include "ops/gemm/instructions.h"

#include <string.h>

#include "ops/operators.h"
#include "plan/call.h"

enum { INSTRUCTION_BYTES = 32 };

typedef struct {
    clq_dtype dtype;
    int exponent_bits, mantissa_bits; /* as it is stored */
} input_type;

static const input_type E4M3 = {CLQ_FLOAT8_E4M3FN, 4, 3}, E5M2 = {CLQ_FLOAT8_E5M2, 5, 2},
                        F16 = {CLQ_FLOAT16, 5, 10}, BF16 = {CLQ_BFLOAT16, 8, 7},
                        TF32 = {CLQ_FLOAT32, 8, 23};

static const clq_variant INSTRUCTIONS[] = {
    {.name = "wgmma.e4m3", .needs = CLQ_NVIDIA_WGMMA, .details = &E4M3},
    {.name = "wgmma.e5m2", .needs = CLQ_NVIDIA_WGMMA, .details = &E5M2},
    {.name = "wgmma.f16", .needs = CLQ_NVIDIA_WGMMA, .details = &F16},
    {.name = "wgmma.bf16", .needs = CLQ_NVIDIA_WGMMA, .details = &BF16},
    {.name = "wgmma.tf32", .needs = CLQ_NVIDIA_WGMMA, .details = &TF32},
    {.name = "mma.e4m3", .needs = CLQ_NVIDIA_MMA, .details = &E4M3},
    {.name = "mma.e5m2", .needs = CLQ_NVIDIA_MMA, .details = &E5M2},
    {.name = "mma.f16", .needs = CLQ_NVIDIA_MMA, .details = &F16},
    {.name = "mma.bf16", .needs = CLQ_NVIDIA_MMA, .details = &BF16},
    {.name = "mma.tf32", .needs = CLQ_NVIDIA_MMA, .details = &TF32},
};

static clq_rule truncating(clq_rule_kind kind, int terms, int fraction_bits, int floor) {
    return (clq_rule){.kind = kind,
                      .terms = terms,
                      .fraction_bits = fraction_bits,
                      .result_bits = (int)clq_min(fraction_bits, 23),
                      .floor = floor};
}

/* It has no terms if the chip lacks the instruction, or its rule is not known. */
static clq_rule rule_of(const clq_device *device, const clq_variant *instruction) {
    enum { ADA = 89, HOPPER = 90, B200 = 100 };
    const input_type *type = instruction->details;
    const int chip = device->nvidia_capability, size = clq_dtypes[type->dtype].size;
    if (size > 1 && chip < HOPPER) return truncating(CLQ_ALIGNED, 16 / size, 24, -132);
    if (chip == ADA) return truncating(CLQ_ALIGNED, 16, 13, -132);
    if (chip != HOPPER && chip != B200) return (clq_rule){0};
    if (size > 1) return truncating(CLQ_ALIGNED, 32 / size, 25, -133);
    return instruction->needs == CLQ_NVIDIA_WGMMA ? truncating(CLQ_ALIGNED, 32, 13, -133)
                                                  : truncating(CLQ_WIDENED_FP8, 16, 25, -133);
}

/* 2**exponent, or one and a half times that. Hosts are little-endian. */
static void store(const input_type *type, char *values, int index, int exponent, bool and_a_half,
                  bool negative) {
    const int size = clq_dtypes[type->dtype].size, bias = (1 << type->exponent_bits) / 2 - 1;
    const uint32_t top = (uint32_t)negative << type->exponent_bits | (uint32_t)(exponent + bias);
    const uint32_t bits = (top << 1U | and_a_half) << (type->mantissa_bits - 1);
    memcpy(values + (ptrdiff_t)index * size, &bits, (size_t)size);
}

static void set_option(clq_call *call, const char *name, int value) {
    for (int i = 0; call->op->options[i].name; i++) {
        if (strcmp(call->op->options[i].name, name) == 0)
            call->arguments.options[i] = (clq_option){true, value, value};
    }
}

/* In last places. Widened FP8 keeps 12 and 16 of the first instruction's products. Its second
 * instruction has 16 from a sum that is cut toward zero, and then 24 under a lower exponent. */
static int known_sum(const clq_rule *rule) {
    const int cut = 1 << (rule->fraction_bits - rule->result_bits), others = rule->terms - 1;
    return rule->kind == CLQ_WIDENED_FP8 ? 12 + 16 + 16 + 24 : others / cut * cut + others;
}

/* Two steps, whose first products are 2**16 and -2**16. Each other product is one and a half of the
 * last place that the rule keeps. So the sum counts the terms, and shows where bits were cut. */
static bool known_answer(clq_context *context, const clq_variant *instruction, clq_status *status) {
    const input_type *type = instruction->details;
    const clq_rule rule = rule_of(&context->device, instruction);
    const int depth = clq_rule_depth(&rule), last_place = 16 - rule.fraction_bits;
    char a[2 * INSTRUCTION_BYTES], b[2 * INSTRUCTION_BYTES];
    for (int k = 0; k < 2 * depth; k++) {
        const bool leads = k % depth == 0;
        store(type, a, k, leads ? 8 : last_place / 2, !leads, k == depth);
        store(type, b, k, leads ? 8 : last_place - last_place / 2, false, false);
    }
    const float expected = (float)known_sum(&rule) * 0x1p16F / (float)(1 << rule.fraction_bits);
    clq_call call = {.op = clq_operator_named("gemm"), .unchecked_variant = instruction};
    call.arguments.operands[0] = call.arguments.operands[1] =
        clq_vector_of(type->dtype, 2 * (int64_t)depth);
    call.arguments.operands[0].host = a;
    call.arguments.operands[1].host = b;
    set_option(&call, "alpha", 1);
    set_option(&call, "dtype", CLQ_FLOAT32);
    set_option(&call, "sums", (int)rule.kind);
    set_option(&call, "terms", rule.terms);
    return clq_call_expect(&call, context, &expected, status);
}

const clq_variant *clq_instruction_for(unsigned feature, clq_dtype dtype) {
    for (int i = 0; i < CLQ_COUNT(INSTRUCTIONS); i++) {
        const input_type *type = INSTRUCTIONS[i].details;
        if (INSTRUCTIONS[i].needs == feature && type->dtype == dtype) return &INSTRUCTIONS[i];
    }
    return NULL;
}

bool clq_instruction_follows(clq_plan *plan, const clq_variant *instruction, const clq_rule *rule) {
    static const clq_variant_table TABLE = {INSTRUCTIONS, CLQ_COUNT(INSTRUCTIONS), known_answer};
    const clq_rule own = rule_of(clq_plan_device(plan), instruction);
    const bool is_own = rule->kind == own.kind && rule->terms == own.terms && !rule->to_nearest &&
                        rule->fraction_bits == own.fraction_bits &&
                        rule->result_bits == own.result_bits && rule->floor == own.floor;
    return own.terms && (is_own || rule->kind == CLQ_FASTEST_SUMS) &&
           clq_variant_is_usable(plan->context, &TABLE, instruction, plan->status);
}
