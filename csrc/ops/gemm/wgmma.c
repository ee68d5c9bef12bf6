/* Scaled products on Hopper's own instruction. */
#include <string.h>

#include "ops/common/tensor_cores.h"
#include "ops/gemm/job.h"
#include "ops/operators.h"
#include "plan/call.h"
#include "plan/copy.h"

enum { INSTRUCTION_BYTES = 32, SLOT_DEPTH = 128, FLOOR = -133, LONGEST_LINE = 1 << 28 };

/* One of wgmma's input types, and the rule that its sums are known to follow. */
typedef struct {
    clq_dtype dtype;
    int exponent_bits, mantissa_bits; /* as it is stored */
    int fraction_bits, result_bits;
} instruction;

/* They are variants only so that each has a verdict of its own. No call can name one. */
#define INSTRUCTION(text, ...) \
    { \
        .name = (text), .needs = CLQ_NVIDIA_WGMMA, .details = &(const instruction) { __VA_ARGS__ } \
    }
static const clq_variant INSTRUCTIONS[] = {
    INSTRUCTION("wgmma.e4m3", CLQ_FLOAT8_E4M3FN, 4, 3, 13, 13),
    INSTRUCTION("wgmma.e5m2", CLQ_FLOAT8_E5M2, 5, 2, 13, 13),
    INSTRUCTION("wgmma.f16", CLQ_FLOAT16, 5, 10, 25, 23),
    INSTRUCTION("wgmma.bf16", CLQ_BFLOAT16, 8, 7, 25, 23),
    INSTRUCTION("wgmma.tf32", CLQ_FLOAT32, 8, 23, 25, 23),
};

static int terms_of(const instruction *own) {
    return INSTRUCTION_BYTES / clq_dtypes[own->dtype].size;
}

/* 2**exponent, or one and a half times that. Hosts are little-endian. */
static void store(const instruction *own, char *values, int index, int exponent, bool and_a_half,
                  bool negative) {
    const int size = clq_dtypes[own->dtype].size, bias = (1 << own->exponent_bits) / 2 - 1;
    const uint32_t top = (uint32_t)negative << own->exponent_bits | (uint32_t)(exponent + bias);
    const uint32_t bits = (top << 1U | and_a_half) << (own->mantissa_bits - 1);
    memcpy(values + (ptrdiff_t)index * size, &bits, (size_t)size);
}

static void set_option(clq_call *call, const char *name, int value) {
    for (int i = 0; call->op->options[i].name; i++) {
        if (strcmp(call->op->options[i].name, name) == 0)
            call->arguments.options[i] = (clq_option){true, value, value};
    }
}

/* Two steps, whose first products are 2**16 and -2**16. Each other product is one and a half of the
 * last place that the rule keeps. So the sum counts the terms, and shows where bits were cut. */
static bool known_answer(clq_context *context, const clq_variant *variant, clq_status *status) {
    const instruction *own = variant->details;
    const int terms = terms_of(own), last_place = 16 - own->fraction_bits;
    char a[2 * INSTRUCTION_BYTES], b[2 * INSTRUCTION_BYTES];
    for (int k = 0; k < 2 * terms; k++) {
        const bool leads = k % terms == 0;
        store(own, a, k, leads ? 8 : 0, !leads, k == terms);
        store(own, b, k, leads ? 8 : last_place, false, false);
    }
    const int cut = 1 << (own->fraction_bits - own->result_bits);
    const int places = (terms - 1) / cut * cut + terms - 1;
    const float expected = (float)places * 0x1p16F / (float)(1 << own->fraction_bits);
    clq_call call = {.op = clq_operator_named("gemm"), .unchecked_variant = variant};
    call.arguments.operands[0] = call.arguments.operands[1] =
        clq_vector_of(own->dtype, 2 * (int64_t)terms);
    call.arguments.operands[0].host = a;
    call.arguments.operands[1].host = b;
    set_option(&call, "alpha", 1);
    set_option(&call, "dtype", CLQ_FLOAT32);
    set_option(&call, "sums", CLQ_ALIGNED);
    set_option(&call, "terms", terms);
    return clq_call_expect(&call, context, &expected, status);
}

static const clq_variant_table TABLE = {INSTRUCTIONS, CLQ_COUNT(INSTRUCTIONS), known_answer};

static clq_dtype type_of(const clq_factor *factor) {
    return factor->element ? factor->element->dtype : factor->codes.dtype;
}

static const clq_variant *instruction_for(const clq_factor *factor) {
    for (int i = 0; i < TABLE.count; i++) {
        const instruction *own = INSTRUCTIONS[i].details;
        if (own->dtype == type_of(factor)) return &INSTRUCTIONS[i];
    }
    return NULL;
}

/* The fastest sums of FP8 are those of cuBLAS's default, since 13 bits alone lose too much. */
static int64_t interval_of(const clq_scaled_job *job) {
    return job->rule.kind == CLQ_FASTEST_SUMS ? SLOT_DEPTH : job->rule.interval;
}

/* A tile reads a scale for each row and one for all its columns. */
static bool has_readable_scales(const clq_factor *factor, int64_t interval, bool of_columns) {
    if (!clq_has_block_scales(factor)) return true;
    return factor->scales.dtype == CLQ_FLOAT32 && factor->group_size == interval &&
           interval % SLOT_DEPTH == 0 &&
           (of_columns ? factor->group_lines % 128 == 0 : factor->group_lines == 1);
}

static bool follows(const clq_rule *rule, const instruction *own) {
    if (rule->kind == CLQ_FASTEST_SUMS) return clq_dtypes[own->dtype].size == 1;
    return rule->kind == CLQ_ALIGNED && rule->terms == terms_of(own) && !rule->to_nearest &&
           rule->fraction_bits == own->fraction_bits && rule->result_bits == own->result_bits &&
           rule->floor == FLOOR;
}

bool clq_suits_wgmma(clq_plan *plan, const clq_scaled_job *job) {
    const clq_factor *a = &job->a, *b = &job->b;
    const clq_variant *left = instruction_for(a), *right = instruction_for(b);
    if (job->variant == left) return true; /* this is the check */
    const int64_t depth = clq_shape_size(&a->codes.shape, -1);
    return job->variant->needs & CLQ_NVIDIA_WGMMA && left && right &&
           (left == right || clq_item_size(&a->codes) + clq_item_size(&b->codes) == 2) &&
           follows(&job->rule, left->details) && depth > 0 &&
           clq_max(depth, clq_shape_size(&b->codes.shape, -2)) <= LONGEST_LINE &&
           !clq_is_given(&a->permutation) && !clq_is_given(&b->permutation) &&
           has_readable_scales(a, interval_of(job), false) &&
           has_readable_scales(b, interval_of(job), true) &&
           clq_variant_is_usable(plan->context, &TABLE, left, plan->status) &&
           clq_variant_is_usable(plan->context, &TABLE, right, plan->status);
}

static bool plan_runs(clq_plan *plan, clq_factor *factor, bool of_columns, clq_run_scales *runs) {
    clq_tensor *scales = &factor->scales;
    if (!clq_has_block_scales(factor)) return true;
    if (!of_columns && scales->shape.ndim > 2 && !clq_plan_dense(plan, scales, CLQ_FLOAT32))
        return false;
    const int64_t *strides = &scales->stride[scales->shape.ndim - 2];
    *runs = (clq_run_scales){*scales, strides[0] / 4, strides[1] / 4, clq_matrix_step(scales) / 4,
                             factor->group_lines ? factor->group_lines : INT32_MAX};
    return true;
}

static bool plan_lines(clq_plan *plan, const clq_factor *factor, clq_tensor *lines,
                       int64_t *pitch) {
    lines->dtype = type_of(factor);
    if (factor->padded && clq_is_aligned(lines, 16)) {
        *pitch = lines->stride[0];
        return true;
    }
    *pitch = clq_shape_size(&lines->shape, -1) * clq_item_size(lines);
    return clq_plan_aligned_lines(plan, lines, pitch);
}

/* The bytes of k between two looks at the sums: a divisor of the interval and of a ring slot. */
static int stride_of(int64_t interval_bytes) {
    const int64_t both = interval_bytes | SLOT_DEPTH;
    return (int)(both & -both);
}

/* See kernels/matmul/nvidia/promotion.h. 192 columns would span two blocks of scales. */
static unsigned tiles_for(const clq_scaling *scaling, int64_t interval_bytes) {
    enum { UP_TO_128 = 1 << 1 | 1 << 2, OF_192 = 1 << 3, OF_256 = 1 << 4 };
    return UP_TO_128 | (clq_is_given(&scaling->b.scales) ? 0 : OF_192) |
           (interval_bytes == SLOT_DEPTH ? OF_256 : 0);
}

bool clq_plan_wgmma(clq_plan *plan, clq_scaled_job *job) {
    clq_scaling *scaling = &job->scaling;
    clq_matrices matrices = clq_matrices_of_job(job);
    matrices.a.dtype = type_of(&job->a);
    matrices.b.dtype = type_of(&job->b);
    /* Only 16-bit floats can be read across k. */
    const bool by_rows = clq_item_size(&matrices.b) == 2 && !job->b.padded &&
                         matrices.columns > 1 && clq_is_dense(&matrices.b);
    clq_tensor a = job->a.codes, b = by_rows ? matrices.b : job->b.codes;
    clq_stored_matrices stored = {.a = &a, .b = &b};
    if (!plan_lines(plan, &job->a, &a, &stored.a_pitch) ||
        !plan_lines(plan, &job->b, &b, &stored.b_pitch) ||
        !plan_runs(plan, &job->a, false, &scaling->a) ||
        !plan_runs(plan, &job->b, true, &scaling->b)) {
        return false;
    }
    stored.b_matrix_size = stored.b_pitch * clq_shape_size(&b.shape, -2);
    scaling->interval = interval_of(job);
    const bool starts = clq_is_given(&scaling->initial) && !scaling->adds_initial_last;
    const bool has_scales = clq_is_given(&scaling->a.scales) || clq_is_given(&scaling->b.scales);
    clq_product_size size = clq_product_size_of(&matrices, true, &job->output.result);
    clq_launch launch = {.path = "gemm/nvidia_wgmma.cl"};
    clq_define(&launch, "B_BY_ROWS", by_rows);
    if (scaling->interval || starts) {
        size.promoted_tiles = tiles_for(scaling, scaling->interval * clq_item_size(&a));
        clq_define(&launch, "PROMOTES", stride_of(scaling->interval * clq_item_size(&a)));
        clq_define(&launch, "STARTS", starts);
        clq_define(&launch, "SCALES_RUNS", has_scales);
    }
    return clq_pass_product(plan, &launch, &matrices, &size, &stored) &&
           clq_plan_float_epilogue(plan, &launch, &job->output) &&
           clq_hopper_halves(plan, &launch, NULL, &size);
}
