/* What the three ways of ops/gemm/scaled.h share. */
#ifndef CLQ_OPS_GEMM_JOB_H
#define CLQ_OPS_GEMM_JOB_H

#include "ops/gemm/factor.h"
#include "ops/gemm/gemm.h"
#include "ops/gemm/rule.h"

typedef struct {
    const clq_variant *variant;
    clq_factor a, b;
    clq_rule rule;
    clq_scaling scaling;     /* with the lines' scales and the initial sums */
    clq_float_output output; /* it points to that scaling */
} clq_scaled_job;

static inline clq_matrices clq_matrices_of_job(const clq_scaled_job *job) {
    const clq_tensor b = clq_transposed(&job->b.codes);
    return clq_matrices_of(&job->a.codes, &b);
}

bool clq_plan_emulated(clq_plan *plan, clq_scaled_job *job);

/* CLQ_NVIDIA_WGMMA or CLQ_NVIDIA_MMA if that instruction can run it, and else 0. This runs the
 * instruction's known-answer check if that is due. */
unsigned clq_native_instruction(clq_plan *plan, const clq_scaled_job *job);
bool clq_plan_native(clq_plan *plan, clq_scaled_job *job, unsigned feature);

#endif
