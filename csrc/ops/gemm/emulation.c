/* The host's side of kernels/gemm/emulation/. */
#include "ops/gemm/job.h"
#include "plan/segments.h"
#include "plan/streams.h"

enum { ROWS = 4, TILE = 64, LIMB_BITS = 23 };
enum { SPARE_WORDS = 64 * 2 * TILE }; /* beyond the panels, for what is fetched ahead */

static const char *const KERNELS[] = {
    [CLQ_EXACT_SUMS] = "gemm/emulation/exact.cl",
    [CLQ_ALIGNED] = "gemm/emulation/aligned.cl",
    [CLQ_ALIGNED_MX] = "gemm/emulation/aligned.cl",
    [CLQ_WIDENED_FP8] = "gemm/emulation/aligned.cl",
    [CLQ_BLOCKS_OF_FP4] = "gemm/emulation/blocks_of_fp4.cl",
    [CLQ_CDNA3] = "gemm/emulation/cdna3.cl",
    [CLQ_CDNA3_FP8] = "gemm/emulation/cdna3.cl",
};

typedef struct {
    int64_t lines; /* of one matrix */
    int32_t width; /* of a panel */
    int64_t depth; /* with padding */
} panel_layout;

static bool plan_panels(clq_plan *plan, const clq_scaled_job *job, int side, panel_layout layout,
                        clq_tensor *panels) {
    const clq_factor *factor = side ? &job->b : &job->a;
    const int64_t padded = clq_round_up(layout.lines, layout.width);
    const int64_t lines = clq_line_count(factor) / layout.lines * padded;
    const int32_t form[4] = {(int32_t)job->rule.kind, job->rule.exponents[side],
                             (int32_t)layout.lines, (int32_t)padded};
    *panels = clq_vector_of(CLQ_INT32, clq_times(lines, 2 * layout.depth) + SPARE_WORDS);
    if (!clq_plan_allocate_derived(plan, panels)) return false;
    clq_launch launch = {.path = "gemm/emulation/panels.cl"};
    clq_pass_factor(&launch, factor);
    clq_pass_tensor(&launch, panels);
    clq_pass(&launch, form, sizeof form);
    clq_pass(&launch, &layout.width, sizeof layout.width);
    return clq_plan_items(plan, &launch, lines, layout.depth);
}

static bool plan_runs(clq_plan *plan, const clq_factor *factor, const clq_rule *rule,
                      clq_run_scales *runs) {
    return clq_rule_takes_scales(rule) || clq_plan_run_scales(plan, factor, rule->interval, runs);
}

static void pass_rule(const clq_plan *plan, clq_launch *launch, const clq_rule *rule) {
    int32_t widths[4] = {(int32_t)rule->kind, rule->terms, rule->fraction_bits, rule->result_bits};
    int32_t manner[4] = {rule->to_nearest, rule->floor};
    if (rule->kind == CLQ_EXACT_SUMS) {
        widths[2] = rule->widths[0] + rule->widths[1];
        manner[1] = rule->exponents[0] + rule->exponents[1];
        manner[2] = clq_max(rule->widths[0], rule->widths[1]) > LIMB_BITS;
    }
    clq_define_known(plan, launch, "TERMS", rule->terms);
    clq_pass(launch, widths, sizeof widths);
    clq_pass(launch, manner, sizeof manner);
}

/* NVIDIA's compiler spends all the registers that a group's size leaves it on the slow way. */
static int group_of(const clq_plan *plan) {
    const bool is_free =
        clq_plan_device(plan)->features & CLQ_NVIDIA_MMA && !plan->hints.local_size;
    return is_free ? 512 : clq_natural_group(plan);
}

bool clq_plan_emulated(clq_plan *plan, clq_scaled_job *job) {
    const int lanes = clq_natural_lanes(plan), group = group_of(plan);
    const int width = clq_plans_for_cpu(plan) ? lanes : TILE;
    clq_matrices matrices = clq_matrices_of_job(job);
    matrices.a.dtype = matrices.b.dtype = CLQ_FLOAT32; /* so that all types share a program */
    const clq_product_size size = clq_product_size_of(&matrices, true, &job->output.result);
    const int64_t depth =
        clq_round_up(clq_shape_size(&matrices.a.shape, -1), clq_rule_depth(&job->rule));
    clq_tensor a, b;
    const clq_stored_matrices stored = {.a = &a, .b = &b, .a_pitch = depth};
    job->scaling.interval = job->rule.interval;
    clq_launch launch = {.path = KERNELS[job->rule.kind], .any_group = true};
    if (!plan_panels(plan, job, 0, (panel_layout){size.rows, ROWS, depth}, &a) ||
        !plan_panels(plan, job, 1, (panel_layout){size.columns, width, depth}, &b) ||
        !plan_runs(plan, &job->a, &job->rule, &job->scaling.a) ||
        !plan_runs(plan, &job->b, &job->rule, &job->scaling.b) ||
        !clq_pass_product(plan, &launch, &matrices, &size, &stored) ||
        !clq_plan_float_epilogue(plan, &launch, &job->output)) {
        return false;
    }
    pass_rule(plan, &launch, &job->rule);
    clq_define_tile(&launch, TILE, TILE);
    clq_define_lanes(plan, &launch, lanes);
    clq_define(&launch, "B_PANEL", width);
    const int64_t items = clq_tile_count(&size, TILE, TILE) * (TILE / ROWS) * (TILE / lanes);
    return clq_plan_launch(plan, &launch, clq_divide_up(items, group), group);
}
