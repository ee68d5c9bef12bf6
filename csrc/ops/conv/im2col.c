#include "ops/conv/convolution.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { ALIGNMENT = 16, WHOLE_TILES = 128, PIXELS_AT_A_TIME = 32 };

bool clq_is_pointwise(const clq_convolution *convolution) {
    const clq_shape x_pixels = clq_shape_without_last(&convolution->x.shape, 1);
    bool unmoved = convolution->groups == 1 && clq_shape_equal(&x_pixels, &convolution->pixels);
    for (int axis = 0; axis < 2; axis++) {
        unmoved = unmoved && convolution->w.shape.size[1 + axis] == 1 &&
                  convolution->before[axis] == 0 && convolution->stride[axis] == 1;
    }
    return unmoved;
}

static clq_tensor matrix_of(const clq_tensor *dense, int64_t rows, int64_t columns) {
    return clq_reshaped(dense, &(clq_shape){2, {rows, columns}});
}

bool clq_plan_filter_rows(clq_plan *plan, const clq_tensor *w, clq_tensor *rows) {
    *rows = *w;
    if (!clq_plan_dense(plan, rows, clq_computed_type(w->dtype))) return false;
    *rows = matrix_of(rows, w->shape.size[0], clq_shape_product(&w->shape, 1, 4));
    return true;
}

bool clq_plan_im2col(clq_plan *plan, const clq_convolution *convolution, const clq_tensor *padding,
                     int64_t group, int64_t first, const clq_tensor *im2col) {
    const int64_t size = clq_item_size(im2col), run = convolution->w.shape.size[3] * size;
    clq_tensor x = convolution->x;
    x.offset += group * run;
    const bool by_taps = clq_plans_for_cpu(plan);
    clq_launch launch = {.path = by_taps ? "conv/im2col_taps.cl" : "conv/im2col_chunks.cl"};
    clq_pass_bytes(&launch, &x);
    clq_pass_bytes(&launch, im2col);
    clq_pass_parameter(&launch, padding, 0);
    clq_pass_image(&launch, convolution);
    clq_pass_long(&launch, x.shape.size[3] * size);
    clq_pass_long(&launch, run);
    clq_pass_long(&launch, im2col->shape.size[1] * size);
    clq_pass_long(&launch, first);
    if (!by_taps) return clq_plan_items(plan, &launch, 1, clq_byte_count(im2col) / 16);
    return clq_plan_segments(plan, &launch,
                             &(clq_segments){1, im2col->shape.size[0], PIXELS_AT_A_TIME, 1, 1});
}

static bool plan_bands(clq_plan *plan, const clq_convolution *convolution,
                       clq_im2col_product *product, int64_t group, const clq_tensor *workspace,
                       const clq_tensor *result) {
    const int64_t band = workspace->shape.size[0];
    for (int64_t first = 0; first < result->shape.size[0]; first += band) {
        clq_tensor part = *result, im2col = *workspace;
        clq_cut(&part, 0, first, first + band);
        clq_cut(&im2col, 0, 0, part.shape.size[0]);
        if (!clq_plan_im2col(plan, convolution, &product->padding, group, first, &im2col) ||
            !product->multiply(plan, product, &im2col, first, &part)) {
            return false;
        }
    }
    return true;
}

static int64_t band_height(const clq_plan *plan, int64_t pixels, int64_t row_size) {
    const int64_t fitting = clq_max(clq_workspace_size(plan) / row_size, WHOLE_TILES);
    return clq_min(clq_round_up(clq_divide_up(pixels, clq_divide_up(pixels, fitting)), WHOLE_TILES),
                   pixels);
}

bool clq_plan_im2col_gemm(clq_plan *plan, const clq_convolution *convolution,
                          clq_im2col_product *product, const clq_tensor *computed) {
    const int64_t pixels = clq_shape_count(&convolution->pixels),
                  depth = clq_convolution_depth(convolution);
    const int64_t filters = convolution->filters / convolution->groups;
    const clq_tensor result = matrix_of(computed, pixels, convolution->filters);
    const clq_tensor w = convolution->w;
    if (clq_is_pointwise(convolution)) {
        const clq_tensor x = matrix_of(&convolution->x, pixels, depth);
        return product->take_filters(plan, product, &w, 0, depth) &&
               product->multiply(plan, product, &x, 0, &result);
    }

    const int64_t size = clq_item_size(&convolution->x),
                  row_size = clq_round_up(depth * size, ALIGNMENT);
    clq_tensor workspace =
        clq_tensor_of(convolution->x.dtype,
                      &(clq_shape){2, {band_height(plan, pixels, row_size), row_size / size}});
    clq_tensor own = convolution->groups == 1
                         ? result
                         : clq_tensor_of(result.dtype, &(clq_shape){2, {pixels, filters}});
    if (!clq_plan_allocate(plan, &workspace) || (!own.buffer && !clq_plan_allocate(plan, &own)))
        return false;
    for (int64_t group = 0; group < convolution->groups; group++) {
        clq_tensor own_filters = w, place = result;
        clq_cut(&own_filters, 0, group * filters, (group + 1) * filters);
        clq_cut(&place, 1, group * filters, (group + 1) * filters);
        if (!product->take_filters(plan, product, &own_filters, group * filters, row_size / size) ||
            !plan_bands(plan, convolution, product, group, &workspace, &own) ||
            (convolution->groups > 1 && !clq_plan_copy(plan, &own, &place))) {
            return false;
        }
    }
    return true;
}
