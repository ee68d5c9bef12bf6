#include "ops/conv_gather.h"

#include "ops/weights.h"
#include "plan/segments.h"

enum { CHUNK = 16, TILE_ROWS = 128, GROUP = 256, LANES = 8 };

bool clq_can_gather(const clq_plan *plan, const clq_product *product) {
    return plan->variant->needs == CLQ_NVIDIA_WGMMA && !clq_is_nonzero(&product->b_zero_point) &&
           clq_shape_size(&product->a.shape, -1) % CHUNK == 0 && clq_is_aligned(&product->a, CHUNK);
}

static bool starts_a_vector(const clq_tensor *tensor) {
    return !tensor->buffer || clq_is_aligned(tensor, LANES * sizeof(int32_t));
}

/* Staging makes any parameter that is not dense anew, which aligns it. */
static bool has_whole_vectors(const clq_output *output) {
    bool whole = output->columns % LANES == 0 && starts_a_vector(&output->result) &&
                 starts_a_vector(&output->bias);
    for (int i = 0; i <= CLQ_STAGE_BIAS; i++)
        whole = whole && (i == CLQ_STAGE_ROW_SCALE || starts_a_vector(&output->stage.operands[i]));
    return whole;
}

bool clq_plan_gather(clq_plan *plan, const clq_product *product,
                     const clq_convolution *convolution) {
    const clq_tensor *b = &product->b;
    const clq_product_size size = {1, clq_shape_count(&product->output.rows),
                                   product->output.columns};
    const clq_tensor patches =
        clq_tensor_of(product->a.dtype, &(clq_shape){2, {size.rows, b->shape.size[0]}});
    const clq_matrices matrices = clq_matrices_of(&patches, b);
    const clq_stored_matrices stored = {&product->a, b, clq_shape_size(&product->a.shape, -1),
                                        clq_packed_depth(b), clq_packed_matrix_size(b)};
    const clq_offsets offsets = {.a_zero_point = product->a_zero_point,
                                 .column_sums = clq_packed_column_sums(b),
                                 .depth = b->shape.size[0]};
    const int columns = size.columns <= 64 ? 64 : 128;

    clq_launch launch = {.path = "conv/nvidia_wgmma.cl"};
    clq_define(&launch, "POINTWISE", convolution == NULL);
    clq_define(&launch, "TILE_ROWS", TILE_ROWS);
    clq_define(&launch, "TILE_COLUMNS", columns);
    clq_define(&launch, "NO_B_ZERO_POINT", 1);
    clq_define_lanes(plan, &launch, LANES);
    if (has_whole_vectors(&product->output)) clq_define(&launch, "WHOLE_VECTORS", 1);
    if (!clq_pass_product(plan, &launch, &matrices, &size, &stored) ||
        !clq_plan_epilogue(plan, &launch, &product->output,
                           clq_is_nonzero(&product->a_zero_point) ? &offsets : NULL)) {
        return false;
    }
    clq_pass_image(&launch, convolution ? convolution : &(const clq_convolution){0});
    clq_pass_parameter(&launch, &product->a_zero_point, 0);
    return clq_plan_launch(plan, &launch, clq_tile_count(&size, TILE_ROWS, columns), GROUP);
}
