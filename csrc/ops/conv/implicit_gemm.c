#include "ops/conv/implicit_gemm.h"

#include "ops/gemm/gemm.h"
#include "ops/matmul/int16.h"
#include "ops/matmul/weights.h"
#include "plan/parts.h"

enum { CHUNK = 16 };

/* One image, after im2col of its rows of taps: [H, the result's width, bytes]. */
static clq_shape widened_image(const clq_convolution *convolution) {
    const int64_t *w = convolution->w.shape.size;
    return (clq_shape){3,
                       {convolution->x.shape.size[1], convolution->pixels.size[2],
                        clq_round_up(w[2] * w[3], CHUNK)}};
}

bool clq_suits_row_im2col(const clq_plan *plan, const clq_product *product,
                          const clq_convolution *convolution) {
    const clq_shape image = widened_image(convolution);
    return clq_suits_implicit_gemm(plan, product, CHUNK) && convolution->w.shape.size[1] > 1 &&
           convolution->x.shape.size[0] <= INT32_MAX / clq_max(image.size[0] * image.size[1], 1) &&
           clq_shape_count(&image) > 0 && clq_shape_count(&image) <= clq_workspace_size(plan) &&
           clq_count(&product->output.stage.operands[CLQ_STAGE_ROW_SCALE]) == 1;
}

/* The filters get zeros where the wide pixels have padding. */
static bool plan_wide_filters(clq_plan *plan, const clq_tensor *w, clq_tensor *packed) {
    const int64_t filters = w->shape.size[0], height = w->shape.size[1];
    int64_t pitch = w->shape.size[2] * w->shape.size[3];
    clq_tensor rows;
    if (!clq_plan_filter_rows(plan, w, &rows)) return false;
    rows = clq_reshaped(&rows, &(clq_shape){2, {filters * height, pitch}});
    if (!clq_plan_aligned_lines(plan, &rows, &pitch)) return false;
    rows = clq_reshaped(&rows, &(clq_shape){2, {filters, height * pitch}});
    const clq_tensor columns = clq_transposed(&rows);
    return clq_plan_pack(plan, &columns, plan->variant->layout, true, NULL, packed);
}

/* A convolution along each row of taps, and one down what that gives. */
typedef struct {
    clq_product product;
    clq_convolution across, down;
} two_passes;

static bool plan_images(clq_plan *plan, const void *work, int64_t start, int64_t stop) {
    const two_passes *job = work;
    const int64_t *size = job->down.x.shape.size, pixels = size[1] * size[2];
    const clq_tensor wide =
        clq_reshaped(&job->down.x, &(clq_shape){2, {(stop - start) * pixels, size[3]}});
    clq_product part = job->product;
    part.a = job->down.x;
    part.convolution = &job->down;
    clq_cut(&part.output.result, 0, start, stop);
    const int64_t rows = clq_shape_product(&job->down.pixels, 1, 3);
    if (clq_is_given(&part.output.post.residual))
        clq_cut(&part.output.post.residual, 0, start * rows, stop * rows);
    part.output.rows = clq_shape_without_last(&part.output.result.shape, 1);
    return clq_plan_im2col(plan, &job->across, &part.a_zero_point, 0, start * pixels, &wide) &&
           clq_plan_any_product(plan, &part);
}

bool clq_plan_row_im2col(clq_plan *plan, const clq_product *product,
                         const clq_convolution *convolution) {
    const clq_shape image = widened_image(convolution);
    const int64_t images = convolution->pixels.size[0];
    const int64_t at_once = clq_divide_up(
        images, clq_divide_up(images, clq_workspace_size(plan) / clq_shape_count(&image)));
    two_passes job = {*product, *convolution, *convolution};
    job.across.w.shape.size[1] = job.across.stride[0] = 1;
    job.down.w.shape.size[2] = job.down.stride[1] = 1;
    job.across.before[0] = job.down.before[1] = 0;
    job.across.pixels.size[1] = image.size[0];
    job.down.x =
        clq_tensor_of(convolution->x.dtype,
                      &(clq_shape){4, {at_once, image.size[0], image.size[1], image.size[2]}});
    return plan_wide_filters(plan, &convolution->w, &job.product.b) &&
           clq_plan_stage_columns(plan, &product->output.stage, product->output.columns) &&
           clq_plan_allocate(plan, &job.down.x) &&
           clq_plan_parts(plan, images, at_once, plan_images, &job);
}
