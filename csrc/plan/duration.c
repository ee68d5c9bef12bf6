#include "plan/duration.h"

#include <string.h>

/* What one compute unit does in a nanosecond. */
static const double BYTES = 32, PRODUCTS = 128, MATRIX_UNIT_PRODUCTS = 4096;
static const double NANOSECONDS_PER_STEP = 500, LONGEST = 1e9;

static bool uses_matrix_units(const clq_plan *plan) {
    const clq_variant *variant = plan->variant;
    if (!(variant->needs & (CLQ_NVIDIA_MMA | CLQ_NVIDIA_WGMMA | CLQ_X86_AMX))) return false;
    bool runs = !variant->path;
    for (const clq_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        runs = runs || (step->kind == CLQ_LAUNCH_STEP &&
                        strcmp(step->launch.program->path, variant->path) == 0);
    }
    return runs;
}

/* The elements of the largest later operand that meet all of the first. */
static int64_t count_of_weights(const clq_operator *op, const clq_arguments *arguments) {
    int64_t most = 1;
    for (int i = 1; i < CLQ_MAX_OPERANDS; i++) {
        const clq_shape *shape = &arguments->operands[i].shape;
        const clq_operand_form form = op->operands[i].form;
        if (form == CLQ_WEIGHTS || form == CLQ_MATRICES) {
            most = clq_max(most, clq_times(clq_shape_size(shape, -2), clq_shape_size(shape, -1)));
        } else if (form == CLQ_STRIDED && !(op->elementwise >> i & 1U)) {
            most = clq_max(most, clq_shape_count(shape));
        }
    }
    return most;
}

/* M * K * N is the root of (M * K) * (K * N) * (M * N). Only products have variants. */
static double count_of_products(const clq_operator *op, const clq_arguments *arguments,
                                const clq_tensor *result) {
    if (op->variants == &clq_only_portable) return 0;
    const double square = (double)clq_count(&arguments->operands[0]) *
                          (double)count_of_weights(op, arguments) * (double)clq_count(result);
    double root = 1;
    while (4 * root * root <= square) root *= 2;
    return (root + square / root) / 2;
}

int64_t clq_least_duration(const clq_plan *plan, const clq_operator *op,
                           const clq_arguments *arguments, const clq_tensor *result) {
    if (plan->step_count == 0) return 0;
    double bytes = (double)clq_byte_count(result);
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        bytes += (double)clq_byte_count(&arguments->operands[i]);
    }
    const double products = count_of_products(op, arguments, result) /
                            (uses_matrix_units(plan) ? MATRIX_UNIT_PRODUCTS : PRODUCTS);
    const double time = (bytes / BYTES + products) / clq_plan_device(plan)->compute_units +
                        (double)plan->step_count * NANOSECONDS_PER_STEP;
    return (int64_t)(time < LONGEST ? time : LONGEST);
}
