/* The convolution of integer codes. */
#include "ops/accumulator/stepping.h"
#include "ops/chain/dense.h"
#include "ops/chain/launches.h"
#include "ops/chain/variants.h"
#include "ops/common/checks.h"
#include "ops/conv/depthwise_cpu.h"
#include "ops/conv/held_filters.h"
#include "ops/conv/implicit_gemm.h"
#include "ops/matmul/int16.h"
#include "ops/matmul/weights.h"
#include "plan/copy.h"

/* `packed`, if given, is w as a [K, O] matrix. */
enum { X, W, PACKED, X_ZERO_POINT, W_ZERO_POINT, BIAS, STAGE, END = STAGE + CLQ_STAGE_BIAS + 1 };
enum { ACCUMULATOR = CLQ_CONV_OPTION_COUNT };
enum { STAGE_OPTIONS = ACCUMULATOR + CLQ_ACCUMULATOR_OPTION_COUNT };
enum { POST_OPTIONS = STAGE_OPTIONS + CLQ_STAGE_OPTION_COUNT };
enum { ROW_SCALE = STAGE + CLQ_STAGE_ROW_SCALE, POST = END, RESIDUAL = POST + CLQ_POST_RESIDUAL };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    if (!clq_check_convolution(arguments, status)) return false;
    const clq_convolution convolution = clq_convolution_of(arguments);
    const clq_shape filters = {1, {convolution.filters}};
    if (clq_count(&operands[X_ZERO_POINT]) != 1) {
        return clq_fail(status, CLQ_VALUE_ERROR, "x_zero_point must be a scalar, but has shape %s",
                        clq_shape_text(&operands[X_ZERO_POINT].shape).text);
    }
    clq_dtype dtype;
    if (!clq_check_zero_point("x_zero_point", &operands[X_ZERO_POINT], operands[X].dtype, status) ||
        !clq_check_zero_point("w_zero_point", &operands[W_ZERO_POINT], operands[W].dtype, status) ||
        !clq_check_parameter("w_zero_point", &operands[W_ZERO_POINT], &filters, "filter", status) ||
        !clq_check_parameter("bias", &operands[BIAS], &filters, "filter", status) ||
        !clq_check_stage(&operands[STAGE], &arguments->options[STAGE_OPTIONS], &convolution.pixels,
                         convolution.filters, &dtype, status) ||
        !clq_check_sums(operands[X].dtype, &operands[BIAS], &arguments->options[ACCUMULATOR],
                        &dtype, status)) {
        return false;
    }
    results[0] = clq_convolution_result(&convolution, dtype);
    return clq_check_post_ops(&operands[POST], operands[X].dtype, results, status);
}

static clq_post_ops post_ops_of(const clq_arguments *arguments) {
    return clq_post_ops_of(&arguments->operands[POST], &arguments->options[POST_OPTIONS]);
}

static int wide_bits_of(const clq_arguments *arguments) {
    return clq_wide_bits(arguments->operands[X].dtype, &arguments->options[ACCUMULATOR]);
}

static clq_output output_of(clq_arguments *arguments, const clq_convolution *convolution,
                            const clq_tensor *computed) {
    return (clq_output){{&arguments->operands[STAGE], &arguments->options[STAGE_OPTIONS]},
                        arguments->operands[BIAS],
                        *computed,
                        convolution->pixels,
                        convolution->filters,
                        post_ops_of(arguments),
                        wide_bits_of(arguments)};
}

static clq_held_layer held_layer_of(clq_arguments *arguments, const clq_convolution *convolution,
                                    const clq_tensor *computed) {
    return (clq_held_layer){*convolution, arguments->operands[X_ZERO_POINT],
                            arguments->operands[W_ZERO_POINT],
                            output_of(arguments, convolution, computed)};
}

static bool plan_direct(clq_plan *plan, clq_arguments *arguments,
                        const clq_convolution *convolution, const clq_tensor *computed) {
    clq_tensor *operands = arguments->operands;
    const clq_output output = output_of(arguments, convolution, computed);
    clq_launch launch;
    if (!clq_plan_parameter(plan, &operands[W_ZERO_POINT],
                            &(clq_shape){1, {convolution->filters}}) ||
        !clq_begin_direct(plan, &launch, convolution)) {
        return false;
    }
    clq_pass_parameter(&launch, &operands[X_ZERO_POINT], 0);
    clq_pass_parameter(&launch, &operands[W_ZERO_POINT], 0);
    const clq_offsets of_wide_sums = {.depth = clq_convolution_depth(convolution)};
    return clq_plan_epilogue(plan, &launch, &output, output.wide_bits ? &of_wide_sums : NULL) &&
           clq_plan_direct(plan, &launch, convolution);
}

typedef struct {
    clq_im2col_product base;
    const clq_arguments *whole;
    bool checked;             /* for overflow */
    clq_tensor operands[END]; /* for the present group of filters */
    clq_post_ops post;        /* likewise */
} code_product;

static bool take_filters(clq_plan *plan, clq_im2col_product *base, const clq_tensor *w,
                         int64_t first, int64_t depth) {
    code_product *self = (code_product *)base;
    for (int i = PACKED; i < END; i++) {
        clq_tensor *operand = &self->operands[i];
        *operand = self->whole->operands[i];
        if (i > X_ZERO_POINT && i != ROW_SCALE && clq_count(operand) > 1)
            clq_cut(operand, 0, first, first + w->shape.size[0]);
    }
    self->post = post_ops_of(self->whole);
    if (clq_is_given(&self->post.residual))
        clq_cut(&self->post.residual, 1, first, first + w->shape.size[0]);
    if (!clq_plan_residual(plan, &self->post.residual)) return false;
    clq_tensor *packed = &self->operands[PACKED];
    if (packed->packing != plan->variant->layout) {
        clq_tensor rows;
        if (!clq_plan_filter_rows(plan, w, &rows)) return false;
        const clq_tensor columns = clq_transposed(&rows);
        if (!clq_plan_pack(plan, &columns, plan->variant->layout, true, NULL, packed)) return false;
    }
    /* Packed weights have zeros that far, and im2col rows their zero point, so the rest adds 0. */
    packed->shape.size[0] = depth;
    const clq_stage stage = {&self->operands[STAGE], &self->whole->options[STAGE_OPTIONS]};
    return clq_plan_stage_columns(plan, &stage, w->shape.size[0]);
}

/* For the pixels from `first` on. */
static clq_product product_of(code_product *self, const clq_tensor *a, int64_t first,
                              const clq_tensor *result) {
    clq_tensor *operands = self->operands;
    const int64_t rows = clq_shape_product(&result->shape, 0, result->shape.ndim - 1);
    operands[ROW_SCALE] = self->whole->operands[ROW_SCALE];
    if (clq_count(&operands[ROW_SCALE]) > 1) clq_cut(&operands[ROW_SCALE], 0, first, first + rows);
    clq_post_ops post = self->post;
    if (clq_is_given(&post.residual)) clq_cut(&post.residual, 0, first, first + rows);
    return (clq_product){
        .a = *a,
        .b = operands[PACKED],
        .a_zero_point = operands[X_ZERO_POINT],
        .b_zero_point = operands[W_ZERO_POINT],
        .wraps = !self->checked,
        .output = {{&operands[STAGE], &self->whole->options[STAGE_OPTIONS]},
                   operands[BIAS],
                   *result,
                   {1, {rows}},
                   clq_shape_size(&result->shape, -1),
                   post,
                   wide_bits_of(self->whole)},
    };
}

static bool multiply(clq_plan *plan, clq_im2col_product *base, const clq_tensor *im2col,
                     int64_t first, const clq_tensor *result) {
    clq_product product = product_of((code_product *)base, im2col, first, result);
    return clq_plan_any_product(plan, &product);
}

static bool plan_implicit_gemm(clq_plan *plan, code_product *self,
                               const clq_convolution *convolution, const clq_tensor *computed) {
    const int64_t depth = clq_convolution_depth(convolution);
    if (!take_filters(plan, &self->base, &convolution->w, 0, depth)) return false;
    clq_product product = product_of(self, &convolution->x, 0, computed);
    product.convolution = convolution;
    return clq_plan_any_product(plan, &product);
}

/* Each part has a guard of its own if it may overflow, so none may write the result itself. */
static bool plan_products(clq_plan *plan, clq_arguments *arguments,
                          const clq_convolution *convolution, bool checked,
                          const clq_tensor *computed) {
    clq_tensor *row_scale = &arguments->operands[ROW_SCALE];
    if (!clq_plan_parameter(plan, row_scale, &convolution->pixels)) return false;
    if (clq_count(row_scale) > 1)
        *row_scale = clq_reshaped(row_scale, &(clq_shape){1, {clq_count(row_scale)}});
    code_product self = {{take_filters, multiply, arguments->operands[X_ZERO_POINT]},
                         .whole = arguments,
                         .checked = checked,
                         .post = post_ops_of(arguments)};
    if (checked) {
        clq_tensor draft = clq_tensor_of(computed->dtype, &computed->shape);
        return clq_plan_allocate(plan, &draft) &&
               clq_plan_im2col_gemm(plan, convolution, &self.base, &draft) &&
               clq_plan_copy_bytes(plan, &draft, computed);
    }
    if (convolution->groups == 1 && !clq_is_pointwise(convolution)) {
        for (int i = PACKED; i < END; i++) self.operands[i] = arguments->operands[i];
        const clq_product image = product_of(&self, &convolution->x, 0, computed);
        const clq_product_kernel *kernel = plan->variant->details;
        if (clq_suits_implicit_gemm(plan, &image, image.a.shape.size[3]) &&
            clq_is_aligned(&image.a, kernel->implicit_gemm_channels))
            return plan_implicit_gemm(plan, &self, convolution, computed);
        if (clq_suits_row_im2col(plan, &image, convolution))
            return clq_plan_row_im2col(plan, &image, convolution);
    }
    return clq_plan_im2col_gemm(plan, convolution, &self.base, computed);
}

/* Wide sums that are too deep for int32 planes are cut into runs, as if they were checked. */
static bool plan_whole_sums(clq_plan *plan, clq_arguments *arguments,
                            const clq_convolution *convolution, bool wraps,
                            const clq_tensor *computed) {
    clq_held_layer layer = held_layer_of(arguments, convolution, computed);
    if (clq_suits_gpu_depthwise(plan, convolution)) return clq_plan_gpu_depthwise(plan, &layer);
    if (clq_suits_resident(plan, &layer))
        return clq_plan_resident(plan, &layer, &arguments->operands[PACKED]);
    if (clq_suits_thin(plan, &layer))
        return clq_plan_thin(plan, &layer, &arguments->operands[PACKED]);
    if (!clq_plan_dense(plan, &layer.convolution.x, convolution->x.dtype)) return false;
    convolution = &layer.convolution;
    const int64_t depth = clq_convolution_depth(convolution);
    const bool checked = layer.output.wide_bits ? depth > CLQ_SAFE_DEPTH
                                                : !wraps && !clq_may_wrap(CLQ_CHECKED, depth);
    return clq_suits_direct(convolution) && !checked
               ? plan_direct(plan, arguments, convolution, computed)
               : plan_products(plan, arguments, convolution, checked, computed);
}

/* With no bias and no stage. */
static bool plan_bare_sums(clq_plan *plan, const clq_arguments *arguments,
                           const clq_convolution *convolution, const clq_tensor *sums) {
    clq_arguments bare = {0};
    for (int i = 0; i < BIAS; i++) bare.operands[i] = arguments->operands[i];
    return plan_whole_sums(plan, &bare, convolution, true, sums);
}

static bool plan_in_pairs(clq_plan *plan, clq_arguments *arguments, clq_convolution convolution,
                          const clq_tensor *computed) {
    const clq_variant *chosen = plan->variant;
    plan->variant = clq_saturating_kernel(plan, convolution.x.dtype, convolution.w.dtype);
    const bool ok = clq_plan_dense(plan, &convolution.x, convolution.x.dtype) &&
                    plan_products(plan, arguments, &convolution, false, computed);
    plan->variant = chosen;
    return ok;
}

static clq_accumulator accumulator_of(const clq_arguments *arguments,
                                      const clq_convolution *convolution) {
    return clq_accumulator_of(&arguments->options[ACCUMULATOR], clq_convolution_depth(convolution),
                              &arguments->operands[BIAS]);
}

static bool plan_sums(clq_plan *plan, clq_arguments *arguments, const clq_convolution *convolution,
                      const clq_tensor *computed) {
    if (wide_bits_of(arguments))
        return plan_whole_sums(plan, arguments, convolution, true, computed);
    const clq_tensor *operands = arguments->operands;
    const clq_accumulator accumulator = accumulator_of(arguments, convolution);
    if (accumulator.summing == CLQ_IN_PAIRS)
        return plan_in_pairs(plan, arguments, *convolution, computed);
    if (accumulator.summing < CLQ_FOLDED) {
        return plan_whole_sums(plan, arguments, convolution, accumulator.summing == CLQ_AS_INT32,
                               computed);
    }
    const clq_output output = output_of(arguments, convolution, computed);
    clq_output sums = output;
    return clq_begin_accumulation(plan, &accumulator, &sums) &&
           (accumulator.summing == CLQ_FOLDED
                ? plan_bare_sums(plan, arguments, convolution, &sums.result)
                : clq_plan_stepped_convolution(plan, &accumulator, convolution,
                                               &operands[X_ZERO_POINT], &operands[W_ZERO_POINT],
                                               &sums)) &&
           clq_end_accumulation(plan, &accumulator, &sums.result, &output);
}

/* As a dense [pixels, filters]. */
static bool plan_residual(clq_plan *plan, const clq_convolution *convolution,
                          clq_tensor *residual) {
    if (!clq_is_given(residual)) return true;
    if (convolution->channels_first) *residual = clq_permuted(residual, (const int[]){0, 2, 3, 1});
    if (!clq_plan_residual(plan, residual)) return false;
    *residual = clq_reshaped(
        residual, &(clq_shape){2, {clq_shape_count(&convolution->pixels), convolution->filters}});
    return true;
}

static bool as_layer(const clq_variant *variant, const clq_arguments *arguments,
                     const clq_tensor *result, clq_layer *layer) {
    const clq_convolution convolution = clq_convolution_of(arguments);
    const int64_t depth = clq_convolution_depth(&convolution);
    clq_arguments own = *arguments;
    const clq_tensor *operands = own.operands;
    const clq_summing summing =
        clq_accumulator_of(&own.options[ACCUMULATOR], depth, &operands[BIAS]).summing;
    if (convolution.channels_first || wide_bits_of(arguments)) return false;
    const clq_output output = output_of(&own, &convolution, result);
    const clq_tensor *of_x = &operands[X_ZERO_POINT], *of_w = &operands[W_ZERO_POINT];
    if (convolution.groups == 1 || convolution.w.shape.size[3] > 1)
        return clq_describe_dense(variant, &convolution, summing, of_x, of_w, &output, layer);
    return clq_may_wrap(summing, depth) &&
           clq_describe_depthwise(variant, &convolution, of_x, of_w, &output, layer);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_layer layer;
    const clq_variant *variant = clq_call_as_layer(plan, as_layer, arguments, results, &layer);
    if (variant) return clq_plan_layer(plan, variant, &layer, results);
    clq_convolution convolution = clq_convolution_of(arguments);
    convolution.keeps_strides = accumulator_of(arguments, &convolution).summing <= CLQ_FOLDED;
    clq_tensor computed;
    return clq_begin_convolution(plan, &convolution, &results[0], &computed) &&
           plan_residual(plan, &convolution, &arguments->operands[RESIDUAL]) &&
           plan_sums(plan, arguments, &convolution, &computed) &&
           clq_end_convolution(plan, &convolution, &computed, &results[0]);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_tensor *operands = arguments->operands;
    const clq_window last = clq_narrow_convolution(arguments, window);
    if (operands[W].shape.size[0] < last.whole.size[3]) operands[PACKED] = (clq_tensor){0};
    clq_narrow_columns(&operands[W_ZERO_POINT], &last);
    clq_narrow_columns(&operands[BIAS], &last);
    clq_narrow_stage(&operands[STAGE], &last);
    clq_narrow(&operands[RESIDUAL], 0, window, 0);
}

const clq_operator clq_op_conv2d = {
    .name = "conv2d",
    .operands =
        {
            {"x", CLQ_FACTORS, CLQ_STRIDED},
            {"w", CLQ_BYTES, CLQ_STRIDED},
            {"packed", CLQ_OPTIONAL | CLQ_BYTES, CLQ_WEIGHTS},
            {"x_zero_point", CLQ_OPTIONAL | CLQ_FACTORS, CLQ_PARAMETER},
            {"w_zero_point", CLQ_OPTIONAL | CLQ_BYTES, CLQ_PARAMETER},
            {"bias", CLQ_OPTIONAL | CLQ_SUMS, CLQ_PARAMETER},
            CLQ_STAGE_OPERANDS,
            CLQ_POST_OPERANDS,
        },
    .options = {CLQ_CONV_OPTIONS, CLQ_ACCUMULATOR_OPTIONS, CLQ_STAGE_OPTIONS, CLQ_POST_OPTIONS},
    .variants = &clq_product_variants,
    .elementwise = 1U << RESIDUAL,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
    .as_layer = as_layer,
};
