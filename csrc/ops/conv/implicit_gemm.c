#include "ops/conv/implicit_gemm.h"

#include "ops/gemm/gemm.h"
#include "ops/matmul/weights.h"

enum { CHUNK = 16 };

/* One image, once its rows of taps are unrolled: [H, the result's width, bytes]. */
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

bool clq_plan_row_im2col(clq_plan *plan, const clq_product *product,
                         const clq_convolution *convolution) {
    const clq_shape image = widened_image(convolution);
    const int64_t images = convolution->pixels.size[0], pixels = image.size[0] * image.size[1];
    const int64_t band = clq_divide_up(
        images, clq_divide_up(images, clq_workspace_size(plan) / clq_shape_count(&image)));
    clq_convolution across = *convolution, down = *convolution;
    across.w.shape.size[1] = across.stride[0] = down.w.shape.size[2] = down.stride[1] = 1;
    across.before[0] = down.before[1] = 0;
    across.pixels.size[1] = image.size[0];
    down.x = clq_tensor_of(convolution->x.dtype,
                           &(clq_shape){4, {band, image.size[0], image.size[1], image.size[2]}});

    clq_product part = *product;
    if (!plan_wide_filters(plan, &convolution->w, &part.b) || !clq_plan_allocate(plan, &down.x))
        return false;
    part.a = down.x;
    part.convolution = &down;
    for (int64_t first = 0; first < images; first += band) {
        const int64_t count = clq_min(band, images - first);
        const clq_tensor wide =
            clq_reshaped(&down.x, &(clq_shape){2, {count * pixels, image.size[2]}});
        part.output.result = product->output.result;
        clq_cut(&part.output.result, 0, first, first + count);
        part.output.rows = clq_shape_without_last(&part.output.result.shape, 1);
        if (!clq_plan_im2col(plan, &across, &product->a_zero_point, 0, first * pixels, &wide) ||
            !clq_plan_product(plan, &part)) {
            return false;
        }
    }
    return true;
}
