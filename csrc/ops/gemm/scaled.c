#include "ops/gemm/scaled.h"

#include "ops/gemm/job.h"
#include "plan/copy.h"

/* The bits of its significands, once block scales are applied. */
static int precision_of(const clq_factor *factor) {
    enum { SINGLE = 24 };
    const clq_element *element = factor->element, *scale = clq_element_of(factor->scales.dtype);
    if (!element) return factor->codes.dtype == CLQ_BFLOAT16 ? 8 : SINGLE;
    if (element->kind == CLQ_TABLE_ELEMENT || factor->shifts.dtype == CLQ_FLOAT32) return SINGLE;
    const int own = element->kind == CLQ_FLOAT_ELEMENT ? element->mantissa_bits + 1 : element->bits;
    if (!clq_has_block_scales(factor)) return own;
    return !scale ? SINGLE : scale->mantissa_bits ? own + scale->mantissa_bits + 1 : own;
}

static bool fits_float16(const clq_factor *factor) {
    const clq_element *element = factor->element;
    if (!element) return factor->codes.dtype == CLQ_FLOAT16;
    return element->kind != CLQ_TABLE_ELEMENT && !clq_has_block_scales(factor) &&
           (element->exponent_bits < 5 || element->dtype == CLQ_FLOAT8_E5M2);
}

/* 16 bits, where they lose nothing and there are tensor cores to gain from them. */
static clq_dtype decoded_type(const clq_scaled_job *job) {
    const clq_factor *a = &job->a, *b = &job->b;
    if (!a->element && !b->element && a->codes.dtype == b->codes.dtype) return a->codes.dtype;
    if (!(job->variant->needs & (CLQ_NVIDIA_MMA | CLQ_NVIDIA_WGMMA))) return CLQ_FLOAT32;
    if (precision_of(a) <= 8 && precision_of(b) <= 8) return CLQ_BFLOAT16;
    return fits_float16(a) && fits_float16(b) ? CLQ_FLOAT16 : CLQ_FLOAT32;
}

static bool plan_decoded(clq_plan *plan, clq_scaled_job *job) {
    const clq_dtype dtype = decoded_type(job);
    if (!clq_plan_decoded(plan, &job->a, dtype) || !clq_plan_decoded(plan, &job->b, dtype) ||
        !clq_plan_dense(plan, &job->a.codes, dtype) || !clq_plan_matrices(plan, &job->b.codes)) {
        return false;
    }
    const clq_matrices matrices = clq_matrices_of_job(job);
    return clq_plan_gemm(plan, job->variant, &matrices, &job->output);
}

static bool plan_scaling(clq_plan *plan, clq_scaled_job *job, const clq_tensor *initial) {
    clq_scaling *scaling = &job->scaling;
    job->output.scaling = scaling;
    if (initial && clq_is_given(initial)) {
        scaling->initial = clq_broadcast_to(initial, &job->output.shape);
        scaling->adds_initial_last = job->rule.kind == CLQ_FASTEST_SUMS;
        if (!clq_plan_dense(plan, &scaling->initial, CLQ_FLOAT32)) return false;
    }
    return clq_plan_line_scales(plan, &job->a, &scaling->rows) &&
           clq_plan_line_scales(plan, &job->b, &scaling->columns);
}

bool clq_plan_scaled_product(clq_plan *plan, const clq_variant *variant, const clq_factor *a,
                             const clq_factor *b, const clq_rule *rule, const clq_tensor *initial,
                             const clq_float_output *output) {
    if (!variant) {
        variant = clq_variant_choose(plan->context, &clq_gemm_variants, NULL, 0,
                                     plan->largest_groups.fixed, plan->status);
    }
    clq_scaled_job job = {.variant = variant, .a = *a, .b = *b, .rule = *rule, .output = *output};
    if (!clq_plan_factor(plan, &job.a) || !clq_plan_factor(plan, &job.b) ||
        !plan_scaling(plan, &job, initial)) {
        return false;
    }
    const unsigned native = clq_native_instruction(plan, &job);
    if (native) return clq_plan_native(plan, &job, native);
    return rule->kind == CLQ_FASTEST_SUMS ? plan_decoded(plan, &job)
                                          : clq_plan_emulated(plan, &job);
}
