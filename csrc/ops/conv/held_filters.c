#include "ops/conv/held_filters.h"

#include "ops/matmul/product.h"
#include "ops/matmul/weights.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { USUAL_GROUP = 128 };

/* The variants that have a dot4, and its name in kernels/conv/words.h. */
static const struct {
    unsigned features;
    const char *name;
} DOTS[] = {
    {CLQ_NVIDIA_DP4A | CLQ_NVIDIA_MMA | CLQ_NVIDIA_WGMMA, "DOT_nvidia_dp4a"},
    {CLQ_AMD_SDOT4, "DOT_amd_sdot4"},
    {CLQ_ARM_DOT8_ACC, "DOT_arm_dot8_acc"},
    {CLQ_ARM_DOT8, "DOT_arm_dot8"},
    {CLQ_KHR_DOT, "DOT_khr_dot"},
};

bool clq_will_be_aligned(const clq_tensor *x, int alignment) {
    return !clq_is_dense(x) || clq_is_aligned(x, alignment);
}

int clq_held_group(const clq_plan *plan) {
    const int natural = clq_natural_group(plan);
    return plan->hints.local_size ? natural : (int)clq_min(natural, USUAL_GROUP);
}

bool clq_plan_filter_columns(clq_plan *plan, const clq_tensor *w, clq_tensor *packed) {
    if (packed->packing == CLQ_COLUMNS) return true;
    clq_tensor rows;
    if (!clq_plan_filter_rows(plan, w, &rows)) return false;
    const clq_tensor columns = clq_transposed(&rows);
    return clq_plan_pack(plan, &columns, CLQ_COLUMNS, true, NULL, packed);
}

static void define_dot(const clq_plan *plan, clq_launch *launch, clq_dtype a, clq_dtype b) {
    const clq_product_kernel *kernel = plan->variant->details;
    int a_shift = 0;
    for (int i = 0; i < CLQ_COUNT(DOTS); i++) {
        if (!(plan->variant->needs & DOTS[i].features)) continue;
        clq_define(launch, DOTS[i].name, 1);
        if (kernel->a_shift) a_shift = kernel->a_shift(a, b);
    }
    clq_define_type(launch, "A", a);
    clq_define_type(launch, "B", b);
    clq_define(launch, "A_SHIFT", a_shift);
}

static bool has_whole_vectors(const clq_tensor *rows) {
    return !clq_is_given(rows) || clq_is_aligned(rows, CLQ_HELD_FILTERS * (int)clq_item_size(rows));
}

void clq_define_held_layer(const clq_plan *plan, clq_launch *launch, const clq_held_layer *layer) {
    const clq_convolution *convolution = &layer->convolution;
    const clq_output *output = &layer->output;
    launch->role = CLQ_MAIN;
    define_dot(plan, launch, output->wide_bits ? CLQ_INT8 : convolution->x.dtype,
               convolution->w.dtype);
    clq_define_lanes(plan, launch, CLQ_HELD_FILTERS);
    clq_define(launch, "W_ZERO_POINTS", clq_is_nonzero(&layer->w_zero_point));
    clq_define(launch, "RAGGED",
               convolution->filters % CLQ_HELD_FILTERS || !has_whole_vectors(&output->result) ||
                   !has_whole_vectors(&output->post.residual));
    clq_code_stage codes;
    if (clq_code_stage_of(output->stage.options, &codes)) {
        clq_define(launch, "BYTES", 1);
        clq_define(launch, "RELU", codes.low == codes.zero_point);
    }
}

bool clq_end_held_launch(clq_plan *plan, clq_launch *launch, clq_held_layer *layer) {
    const clq_output *output = &layer->output;
    if (!clq_plan_parameter(plan, &layer->w_zero_point, &(clq_shape){1, {output->columns}}))
        return false;
    clq_define_held_layer(plan, launch, layer);
    clq_pass_parameter(launch, &layer->x_zero_point, 0);
    clq_pass_parameter(launch, &layer->w_zero_point, 0);
    const clq_offsets of_wide_sums = {.depth = clq_convolution_depth(&layer->convolution)};
    return clq_plan_epilogue(plan, launch, output, output->wide_bits ? &of_wide_sums : NULL);
}
