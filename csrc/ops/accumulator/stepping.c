#include "ops/accumulator/stepping.h"

#include "ops/matmul/int16.h"
#include "ops/matmul/weights.h"
#include "plan/copy.h"
#include "plan/segments.h"

typedef struct {
    const char *path;
    int layout;
    clq_tiling tile;
    clq_schedule *schedule;
} stepping_kernel;

static const stepping_kernel TILED = {
    "accumulator/tiled.cl", CLQ_COLUMNS, {64, 64, 256}, clq_group_per_tile};
static const stepping_kernel PANELS = {
    "accumulator/panels.cl", CLQ_PANELS_16, {4, 16, 0}, clq_item_per_tile};

/* The variants that read columns are the GPUs'. Following them lets packed weights serve both. */
static const stepping_kernel *kernel_for(const clq_plan *plan) {
    const bool tiled = plan->variant->layout == TILED.layout &&
                       plan->largest_groups.fixed >= TILED.tile.group_size;
    return tiled ? &TILED : &PANELS;
}

static bool plan_weights(clq_plan *plan, clq_tensor *b) {
    const int layout = kernel_for(plan)->layout;
    clq_tensor plain = *b;
    return b->packing == layout ||
           (clq_plan_unpacked(plan, &plain) && clq_plan_pack(plan, &plain, layout, false, NULL, b));
}

static bool plan_skinny(clq_plan *plan, const clq_accumulator *accumulator,
                        const clq_product *product) {
    const clq_product_size size = clq_size_of_product(product);
    clq_launch launch = {.path = PANELS.path};
    clq_tensor b = product->b;
    clq_stored_matrices stored;
    if (!clq_begin_skinny(plan, &launch, &size, &product->a, &b, false, &stored) ||
        !clq_pass_centred_product(plan, &launch, product, &stored)) {
        return false;
    }
    clq_pass_rule(&launch, accumulator);
    return clq_plan_skinny(plan, &launch, &size);
}

static bool plan_stepped_product(clq_plan *plan, const clq_accumulator *accumulator,
                                 const clq_product *product) {
    const stepping_kernel *kernel = kernel_for(plan);
    /* The epilogue only carries the bias and the result's place. */
    clq_product sums = *product;
    sums.output.result.dtype = CLQ_INT32;
    clq_see_through_unpadded(&sums.b);
    if (clq_is_skinny_product(plan, &sums, kernel->layout))
        return plan_skinny(plan, accumulator, &sums);
    if (!plan_weights(plan, &sums.b)) return false;

    const clq_product_size size = clq_size_of_product(&sums);
    clq_launch launch = {.path = kernel->path};
    const clq_stored_matrices stored = {&sums.a, &sums.b, size.depth, clq_packed_depth(&sums.b),
                                        clq_packed_matrix_size(&sums.b)};
    if (!clq_pass_centred_product(plan, &launch, &sums, &stored)) return false;
    clq_pass_rule(&launch, accumulator);
    return kernel->schedule(plan, &launch, &kernel->tile, &size);
}

static bool plan_in_pairs(clq_plan *plan, clq_product *product) {
    const clq_variant *chosen = plan->variant;
    plan->variant = clq_saturating_kernel(plan, product->a.dtype, product->b.dtype);
    const bool ok = clq_plan_product(plan, product);
    plan->variant = chosen;
    return ok;
}

bool clq_plan_accumulated_product(clq_plan *plan, const clq_accumulator *accumulator,
                                  clq_product product) {
    if (product.output.wide_bits) return clq_plan_any_product(plan, &product);
    if (accumulator->summing == CLQ_IN_PAIRS) return plan_in_pairs(plan, &product);
    const clq_output output = product.output;
    return clq_begin_accumulation(plan, accumulator, &product.output) &&
           (accumulator->summing == CLQ_STEPPED ? plan_stepped_product(plan, accumulator, &product)
                                                : clq_plan_product(plan, &product)) &&
           clq_end_accumulation(plan, accumulator, &product.output.result, &output);
}

typedef struct {
    clq_im2col_product base;
    const clq_accumulator *accumulator;
    clq_tensor w_zero_point, bias; /* of all filters */
    clq_product product;           /* for the present group of them */
} stepped_im2col;

static clq_tensor for_filters(const clq_tensor *parameter, int64_t first, int64_t count) {
    clq_tensor part = *parameter;
    if (clq_count(&part) > 1) clq_cut(&part, 0, first, first + count);
    return part;
}

/* The im2col matrix is padded with its zero point, and a product of 0 changes no accumulator. */
static bool take_filters(clq_plan *plan, clq_im2col_product *base, const clq_tensor *w,
                         int64_t first, int64_t depth) {
    stepped_im2col *self = (stepped_im2col *)base;
    clq_product *product = &self->product;
    const int64_t count = product->output.columns = w->shape.size[0];
    product->b_zero_point = for_filters(&self->w_zero_point, first, count);
    product->output.bias = for_filters(&self->bias, first, count);
    clq_tensor rows;
    if (!clq_plan_filter_rows(plan, w, &rows)) return false;
    product->b = clq_transposed(&rows);
    if (!plan_weights(plan, &product->b)) return false;
    product->b.shape.size[0] = depth;
    return true;
}

static bool multiply(clq_plan *plan, clq_im2col_product *base, const clq_tensor *im2col,
                     int64_t first, const clq_tensor *result) {
    (void)first;
    stepped_im2col *self = (stepped_im2col *)base;
    self->product.a = *im2col;
    self->product.output.result = *result;
    self->product.output.rows = clq_shape_without_last(&result->shape, 1);
    return plan_stepped_product(plan, self->accumulator, &self->product);
}

static bool plan_narrow_groups(clq_plan *plan, stepped_im2col *terms,
                               const clq_convolution *convolution, const clq_tensor *result) {
    const clq_shape filters = {1, {convolution->filters}};
    clq_tensor w = clq_permuted(&convolution->w, (const int[]){1, 2, 3, 0});
    if (!clq_plan_dense(plan, &w, w.dtype) || !clq_plan_parameter(plan, &terms->bias, &filters) ||
        !clq_plan_parameter(plan, &terms->w_zero_point, &filters)) {
        return false;
    }
    const int32_t channels[4] = {(int32_t)convolution->x.shape.size[3], (int32_t)w.shape.size[2],
                                 (int32_t)(convolution->filters / convolution->groups)};
    clq_launch launch = {.path = "accumulator/narrow_groups.cl", .role = CLQ_MAIN};
    clq_pass_bytes(&launch, &convolution->x);
    clq_pass_bytes(&launch, &w);
    clq_pass_bytes(&launch, result);
    clq_pass_parameter(&launch, &terms->bias, 0);
    clq_pass_image(&launch, convolution);
    clq_pass(&launch, channels, sizeof channels);
    clq_pass_zero_points(&launch, &convolution->x, &w, &terms->base.padding, &terms->w_zero_point);
    clq_pass_rule(&launch, terms->accumulator);
    return clq_plan_direct(plan, &launch, convolution);
}

bool clq_plan_stepped_convolution(clq_plan *plan, const clq_accumulator *accumulator,
                                  const clq_convolution *convolution,
                                  const clq_tensor *x_zero_point, const clq_tensor *w_zero_point,
                                  const clq_output *output) {
    stepped_im2col self = {
        .base = {.take_filters = take_filters, .multiply = multiply, .padding = *x_zero_point},
        .accumulator = accumulator,
        .w_zero_point = *w_zero_point,
        .bias = output->bias,
        .product = {.a_zero_point = *x_zero_point},
    };
    return clq_suits_direct(convolution)
               ? plan_narrow_groups(plan, &self, convolution, &output->result)
               : clq_plan_im2col_gemm(plan, convolution, &self.base, &output->result);
}
