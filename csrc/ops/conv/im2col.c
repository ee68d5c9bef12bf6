#include "ops/conv/convolution.h"
#include "plan/copy.h"
#include "plan/parts.h"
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
    clq_pass_long(&launch, size);
    clq_pass_image(&launch, convolution);
    clq_pass_long(&launch, x.shape.size[3] * size);
    clq_pass_long(&launch, run);
    clq_pass_long(&launch, im2col->shape.size[1] * size);
    clq_pass_long(&launch, first);
    if (!by_taps) return clq_plan_items(plan, &launch, 1, clq_byte_count(im2col) / 16);
    return clq_plan_segments(plan, &launch,
                             &(clq_segments){1, im2col->shape.size[0], PIXELS_AT_A_TIME, 1, 1});
}

typedef struct {
    const clq_convolution *convolution;
    clq_im2col_product *product;
    clq_tensor workspace, result;
    clq_tensor own; /* where one group's products go */
    int64_t group;
} im2col_work;

static bool plan_pixels(clq_plan *plan, const void *work, int64_t start, int64_t stop) {
    const im2col_work *job = work;
    clq_tensor result = job->own, im2col = job->workspace;
    clq_cut(&result, 0, start, stop);
    clq_cut(&im2col, 0, 0, stop - start);
    return clq_plan_im2col(plan, job->convolution, &job->product->padding, job->group, start,
                           &im2col) &&
           job->product->multiply(plan, job->product, &im2col, start, &result);
}

static bool plan_group(clq_plan *plan, const void *work, int64_t start, int64_t stop) {
    im2col_work job = *(const im2col_work *)work;
    clq_tensor filters = job.convolution->w, place = job.result;
    clq_cut(&filters, 0, start, stop);
    clq_cut(&place, 1, start, stop);
    job.group = start / (stop - start);
    const int64_t *workspace = job.workspace.shape.size;
    return job.product->take_filters(plan, job.product, &filters, start, workspace[1]) &&
           clq_plan_parts(plan, job.own.shape.size[0], workspace[0], plan_pixels, &job) &&
           (job.convolution->groups == 1 || clq_plan_copy(plan, &job.own, &place));
}

static int64_t pixels_in_a_part(const clq_plan *plan, int64_t pixels, int64_t row_size) {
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
    if (clq_is_pointwise(convolution)) {
        const clq_tensor x = matrix_of(&convolution->x, pixels, depth);
        return product->take_filters(plan, product, &convolution->w, 0, depth) &&
               product->multiply(plan, product, &x, 0, &result);
    }

    const int64_t size = clq_item_size(&convolution->x),
                  row_size = clq_round_up(depth * size, ALIGNMENT);
    const clq_shape part = {2, {pixels_in_a_part(plan, pixels, row_size), row_size / size}};
    im2col_work job = {convolution, product, clq_tensor_of(convolution->x.dtype, &part),
                       result,      result,  0};
    if (convolution->groups > 1)
        job.own = clq_tensor_of(result.dtype, &(clq_shape){2, {pixels, filters}});
    return clq_plan_allocate(plan, &job.workspace) &&
           (job.own.buffer || clq_plan_allocate(plan, &job.own)) &&
           clq_plan_parts(plan, convolution->filters, filters, plan_group, &job);
}
