/* Scaled products on the device's own matrix instructions. */

#include "ops/common/tensor_cores.h"
#include "ops/gemm/instructions.h"
#include "ops/gemm/job.h"
#include "plan/copy.h"

enum { SLOT_DEPTH = 128, LONGEST_LINE = 1 << 28 };

/* As in kernels/matmul/nvidia/promotion.h. */
enum { NO_RUN_SCALES, BY_PART, BY_COLUMN };

static clq_dtype type_of(const clq_factor *factor) {
    return factor->element ? factor->element->dtype : factor->codes.dtype;
}

/* The fastest sums of FP8 are those of cuBLAS's default, since 13 bits alone lose too much. */
static int64_t interval_of(const clq_scaled_job *job) {
    return job->rule.kind == CLQ_FASTEST_SUMS ? SLOT_DEPTH : job->rule.interval;
}

static bool has_initial_sums(const clq_scaling *scaling) {
    return clq_is_given(&scaling->initial) && !scaling->adds_initial_last;
}

static bool suits_fastest_sums(const clq_factor *factor) {
    return factor->element &&
           (!clq_has_block_scales(factor) || factor->group_size % SLOT_DEPTH == 0);
}

/* The kernel of mma.sync sums from zero to the end. */
static bool has_kernel(const clq_scaled_job *job, unsigned feature) {
    const clq_factor *a = &job->a, *b = &job->b;
    const int64_t depth = clq_shape_size(&a->codes.shape, -1);
    if (depth == 0 || clq_max(depth, clq_shape_size(&b->codes.shape, -2)) > LONGEST_LINE ||
        clq_is_given(&a->permutation) || clq_is_given(&b->permutation)) {
        return false;
    }
    if (feature == CLQ_NVIDIA_MMA) {
        return job->variant->needs & (CLQ_NVIDIA_MMA | CLQ_NVIDIA_WGMMA) && !interval_of(job) &&
               !has_initial_sums(&job->scaling);
    }
    return job->variant->needs & CLQ_NVIDIA_WGMMA &&
           (job->rule.kind != CLQ_FASTEST_SUMS || (suits_fastest_sums(a) && suits_fastest_sums(b)));
}

static bool serves(clq_plan *plan, const clq_scaled_job *job, unsigned feature) {
    const clq_variant *left = clq_instruction_for(feature, type_of(&job->a));
    const clq_variant *right = clq_instruction_for(feature, type_of(&job->b));
    if (job->variant == left) return true; /* this is its check */
    return left && right &&
           (left == right || clq_item_size(&job->a.codes) + clq_item_size(&job->b.codes) == 2) &&
           has_kernel(job, feature) && clq_instruction_follows(plan, left, &job->rule) &&
           clq_instruction_follows(plan, right, &job->rule);
}

unsigned clq_native_instruction(clq_plan *plan, const clq_scaled_job *job) {
    if (serves(plan, job, CLQ_NVIDIA_WGMMA)) return CLQ_NVIDIA_WGMMA;
    return serves(plan, job, CLQ_NVIDIA_MMA) ? CLQ_NVIDIA_MMA : 0;
}

static int run_scales_of(const clq_scaled_job *job) {
    enum { PART_COLUMNS = 128 };
    if (clq_has_block_scales(&job->b))
        return job->b.group_lines % PART_COLUMNS ? BY_COLUMN : BY_PART;
    return clq_has_block_scales(&job->a) ? BY_PART : NO_RUN_SCALES;
}

/* The kernel reads the usual scales of block FP8 where they lie. Others are expanded first. */
static bool plan_runs(clq_plan *plan, const clq_scaled_job *job, bool of_b, clq_run_scales *runs) {
    const clq_factor *factor = of_b ? &job->b : &job->a;
    const clq_tensor *scales = &factor->scales;
    if (!clq_has_block_scales(factor)) return true;
    const bool are_readable =
        scales->dtype == CLQ_FLOAT32 && factor->group_size == interval_of(job) &&
        (of_b ? run_scales_of(job) == BY_PART
              : factor->group_lines == 1 && (scales->shape.ndim == 2 || clq_is_dense(scales)));
    if (!are_readable) return clq_plan_run_scales(plan, factor, (int)interval_of(job), runs);
    const int64_t *strides = &scales->stride[scales->shape.ndim - 2];
    const bool is_stack = scales->shape.ndim > 2 && !of_b;
    *runs = (clq_run_scales){
        *scales, is_stack ? clq_shape_size(&scales->shape, -1) : strides[0] / 4, strides[1] / 4,
        clq_matrix_step(scales) / 4, factor->group_lines ? factor->group_lines : INT32_MAX};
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

/* 192 columns would span two blocks of scales, and only narrow tiles have registers for each
 * column's. */
static unsigned tiles_for(const clq_scaled_job *job, int64_t interval_bytes) {
    enum { UP_TO_128 = 1 | 1 << 1 | 1 << 2, OF_192 = 1 << 3, OF_256 = 1 << 4 };
    if (run_scales_of(job) == BY_COLUMN) return UP_TO_128;
    return UP_TO_128 | (clq_has_block_scales(&job->b) ? 0 : OF_192) |
           (interval_bytes == SLOT_DEPTH ? OF_256 : 0);
}

static bool plan_promotion(clq_plan *plan, clq_scaled_job *job, clq_launch *launch,
                           clq_product_size *size) {
    clq_scaling *scaling = &job->scaling;
    scaling->interval = interval_of(job);
    if (!scaling->interval && !has_initial_sums(scaling)) return true;
    const int64_t interval_bytes = scaling->interval * clq_item_size(&job->a.codes);
    size->promoted_tiles = tiles_for(job, interval_bytes);
    clq_define(launch, "PROMOTES", stride_of(interval_bytes));
    clq_define(launch, "RUN_IS_SLOT", interval_bytes == SLOT_DEPTH);
    clq_define(launch, "STARTS", has_initial_sums(scaling));
    clq_define(launch, "SCALES_RUNS", run_scales_of(job));
    return plan_runs(plan, job, false, &scaling->a) && plan_runs(plan, job, true, &scaling->b);
}

bool clq_plan_native(clq_plan *plan, clq_scaled_job *job, unsigned feature) {
    const bool is_wgmma = feature == CLQ_NVIDIA_WGMMA;
    clq_matrices matrices = clq_matrices_of_job(job);
    matrices.a.dtype = type_of(&job->a);
    matrices.b.dtype = type_of(&job->b);
    /* Only wgmma reads across k, and only 16-bit floats. */
    const bool by_rows = is_wgmma && clq_item_size(&matrices.b) == 2 && !job->b.padded &&
                         matrices.columns > 1 && clq_is_dense(&matrices.b);
    clq_tensor a = job->a.codes, b = by_rows ? matrices.b : job->b.codes;
    clq_stored_matrices stored = {.a = &a, .b = &b};
    clq_product_size size = clq_product_size_of(&matrices, true, &job->output.result);
    clq_launch launch = {.path = is_wgmma ? "gemm/nvidia_wgmma.cl" : "gemm/nvidia_mma.cl"};
    if (!plan_lines(plan, &job->a, &a, &stored.a_pitch) ||
        !plan_lines(plan, &job->b, &b, &stored.b_pitch) ||
        !plan_promotion(plan, job, &launch, &size)) {
        return false;
    }
    stored.b_matrix_size = stored.b_pitch * clq_shape_size(&b.shape, -2);
    size.b_by_rows = by_rows;
    clq_define(&launch, "B_BY_ROWS", by_rows);
    if (is_wgmma) clq_define_float_steps(&launch, &job->output);
    return clq_pass_product(plan, &launch, &matrices, &size, &stored) &&
           clq_plan_float_epilogue(plan, &launch, &job->output) &&
           (is_wgmma ? clq_hopper_halves : clq_group_per_tile)(plan, &launch,
                                                               &(clq_tiling){128, 128, 256}, &size);
}
