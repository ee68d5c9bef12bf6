#include "ops/matmul/int16.h"

#include <assert.h>

#include "ops/epilogue/requantize.h"
#include "ops/matmul/weights.h"
#include "plan/copy.h"
#include "plan/streams.h"

/* A lane of a tensor core holds the sums of two rows that are FRAGMENT_ROWS apart. */
enum { FRAGMENT_ROWS = 8 };

/* The sign that the variant's instruction takes as it is. */
static clq_dtype plane_type(const clq_plan *plan, clq_dtype b) {
    const clq_product_kernel *kernel = plan->variant->details;
    return kernel->a_shift && kernel->a_shift(CLQ_INT8, b) ? CLQ_UINT8 : CLQ_INT8;
}

/* 256 * high + low, less the code. */
static int shift_of(clq_dtype planes) { return planes == CLQ_INT8 ? -128 : 32768; }

/* A block of high rows comes before the same block of low ones. */
static clq_tensor planes_of(const clq_shape *codes, clq_dtype dtype, int block) {
    clq_shape shape = *codes;
    shape.size[shape.ndim - 2] = 2 * clq_round_up(shape.size[shape.ndim - 2], block);
    return clq_tensor_of(dtype, &shape);
}

/* 0 if the variant's epilogue cannot put the planes together. */
static int plane_rows_of(const clq_plan *plan) {
    const clq_product_kernel *kernel = plan->variant->details;
    if (!kernel->schedule) return 1;
    return plan->variant->needs & (CLQ_NVIDIA_MMA | CLQ_NVIDIA_WGMMA) ? FRAGMENT_ROWS : 0;
}

static bool suits_one_kernel(const clq_plan *plan, const clq_product *product) {
    if (!plane_rows_of(plan)) return false;
    if (product->convolution) return true;
    return product->b.dtype != CLQ_INT16 &&
           clq_shape_size(&product->a.shape, -1) <= CLQ_SAFE_DEPTH &&
           !clq_is_nonzero(&product->b_zero_point) && clq_count(&product->a_zero_point) == 1 &&
           !clq_is_skinny_product(plan, product, plan->variant->layout);
}

/* Those of a, or of its im2col matrix. With one b they are one tall matrix. */
static clq_shape matrices_of_a(const clq_product *product) {
    if (clq_shape_product(&product->b.shape, 0, product->b.shape.ndim - 2) > 1)
        return product->a.shape;
    return (clq_shape){
        2, {clq_shape_count(&product->output.rows), clq_shape_size(&product->b.shape, -2)}};
}

static bool plan_in_one_kernel(clq_plan *plan, const clq_product *product) {
    const int block = plane_rows_of(plan);
    assert(block > 0);
    const clq_shape codes = matrices_of_a(product);
    const clq_tensor planes = planes_of(&codes, plane_type(plan, product->b.dtype), block);
    const clq_matrices matrices = clq_matrices_of(&planes, &product->b);
    clq_product_size size = clq_product_size_of(&matrices, false, &product->output.result);
    size.implicit_gemm = product->convolution != NULL;
    size.has_planes = true;
    clq_tensor a = product->a, b = product->b;
    int64_t a_row_size = clq_shape_size(&a.shape, -1);
    if (!clq_check_product_size(clq_shape_count(&matrices.rows), size.columns, size.depth,
                                plan->status) ||
        !clq_plan_weights(plan, &b, true) || !clq_plan_aligned_rows(plan, &a, &b, &a_row_size)) {
        return false;
    }
    const clq_offsets offsets = {.a_zero_point = product->a_zero_point,
                                 .column_sums = clq_packed_column_sums(&b),
                                 .depth = size.depth,
                                 .a_shift = shift_of(planes.dtype),
                                 .rows = clq_shape_size(&codes, -2)};
    const clq_stored_matrices stored = {&a, &b, a_row_size, clq_packed_depth(&b),
                                        clq_packed_matrix_size(&b)};
    clq_launch launch = clq_variant_launch(plan, plan->variant);
    clq_define(&launch, "PLANE_ROWS", block);
    return clq_pass_product(plan, &launch, &matrices, &size, &stored) &&
           clq_plan_epilogue(plan, &launch, &product->output, &offsets) &&
           clq_schedule_product(plan, &launch, product, &size);
}

/* Replaces matrices with any strides by their planes, and their rows' zero points too. Those may
 * have more batches than the matrices do. */
static bool plan_planes(clq_plan *plan, clq_dtype dtype, clq_tensor *codes,
                        clq_tensor *zero_points) {
    const clq_shape own = clq_shape_without_last(&codes->shape, 1);
    const int64_t width = clq_shape_size(&codes->shape, -1);
    clq_shape rows;
    clq_shape_broadcast(&own, &zero_points->shape, &rows);
    const clq_shape matrices = clq_shape_with(&rows, width);
    clq_tensor planes = planes_of(&matrices, dtype, 1);
    const clq_shape plane_rows = clq_shape_without_last(&planes.shape, 1);
    clq_tensor zero_planes = clq_tensor_of(dtype, &plane_rows);
    *codes = clq_broadcast_to(codes, &matrices);
    if (!clq_plan_dense(plan, codes, codes->dtype) ||
        !clq_plan_parameter(plan, zero_points, &rows) || !clq_plan_allocate(plan, &zero_planes) ||
        !clq_plan_allocate(plan, &planes)) {
        return false;
    }
    const int32_t is_signed = dtype == CLQ_INT8;
    clq_launch launch = {.path = "matmul/split_planes.cl"};
    clq_pass_tensor(&launch, codes);
    clq_pass_tensor(&launch, &planes);
    clq_pass_parameter(&launch, zero_points, 0);
    clq_pass_tensor(&launch, &zero_planes);
    clq_pass(&launch, &is_signed, sizeof is_signed);
    const int lanes = clq_stream_lanes(plan, CLQ_INT16, CLQ_INT16);
    const int64_t steps = clq_plans_for_cpu(plan) ? 1024 : 2 * clq_natural_group(plan);
    const clq_segments segments = {clq_shape_count(&rows), width, steps * lanes, lanes, 2};
    *codes = planes;
    *zero_points = zero_planes;
    return segments.rows == 0 || clq_plan_segments(plan, &launch, &segments);
}

/* Each plane has a zero point of its own, so the 8-bit product takes care of all zero points. */
static bool plan_in_passes(clq_plan *plan, const clq_product *product) {
    const int b_planes = product->b.dtype == CLQ_INT16 ? 2 : 1;
    clq_product planes = *product;
    clq_shape *rows = &planes.output.rows;
    *rows = clq_shape_with(&product->batches, 2 * clq_shape_size(&product->a.shape, -2));
    planes.output.columns *= b_planes;
    if (!clq_check_product_size(clq_shape_count(rows), planes.output.columns, 0, plan->status))
        return false;
    if (b_planes > 1) {
        clq_tensor columns = clq_transposed(&product->b);
        if (!plan_planes(plan, CLQ_INT8, &columns, &planes.b_zero_point)) return false;
        planes.b = clq_transposed(&columns);
    }
    clq_tensor sums;
    return plan_planes(plan, plane_type(plan, planes.b.dtype), &planes.a, &planes.a_zero_point) &&
           clq_plan_sums_of_runs(plan, &planes, &sums) &&
           clq_plan_wide_requantize(plan, &sums, b_planes, &product->output);
}

bool clq_plan_any_product(clq_plan *plan, clq_product *product) {
    if (product->a.dtype != CLQ_INT16) return clq_plan_product(plan, product);
    clq_see_through_unpadded(&product->b);
    return (suits_one_kernel(plan, product) ? plan_in_one_kernel : plan_in_passes)(plan, product);
}
