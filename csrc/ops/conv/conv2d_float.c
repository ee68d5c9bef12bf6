/* The convolution of floats. */
#include "ops/common/checks.h"
#include "ops/conv/winograd.h"
#include "ops/gemm/gemm.h"

enum { X, W, BIAS };
enum { ALGORITHM = CLQ_CONV_OPTION_COUNT, OUTPUT_OPTIONS };
enum { AUTO, DIRECT, WINOGRAD, WINOGRAD_2, WINOGRAD_4 };
static const char *const ALGORITHMS[] = {"auto",         "direct",       "winograd",
                                         "winograd_2x2", "winograd_4x4", NULL};

/* 0 leaves it to the plan. */
static int winograd_tile(int64_t algorithm) {
    return algorithm == WINOGRAD ? 0 : algorithm == WINOGRAD_2 ? 2 : 4;
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    const int64_t algorithm = arguments->options[ALGORITHM].integer;
    clq_dtype dtype;
    if (!clq_check_float_types(&operands[X], &operands[W], "x", "w", &dtype, status) ||
        !clq_check_convolution(arguments, status)) {
        return false;
    }
    const clq_convolution convolution = clq_convolution_of(arguments);
    results[0] = clq_convolution_result(&convolution, dtype);
    return clq_check_parameter("bias", &operands[BIAS], &(clq_shape){1, {convolution.filters}},
                               "filter", status) &&
           (algorithm < WINOGRAD ||
            clq_check_winograd(&convolution, winograd_tile(algorithm), status));
}

typedef struct {
    clq_im2col_product base;
    const clq_float_output *whole;
    clq_tensor w, bias; /* of the present group of filters */
} float_product;

static bool take_filters(clq_plan *plan, clq_im2col_product *base, const clq_tensor *w,
                         int64_t first, int64_t depth) {
    float_product *self = (float_product *)base;
    self->bias = self->whole->addend;
    if (clq_count(&self->bias) > 1) clq_cut(&self->bias, 0, first, first + w->shape.size[0]);
    if (!clq_plan_filter_rows(plan, w, &self->w)) return false;
    if (depth == self->w.shape.size[1]) return true;
    int64_t pitch = self->w.shape.size[1] * clq_item_size(&self->w);
    if (!clq_plan_aligned_lines(plan, &self->w, &pitch)) return false;
    self->w.shape.size[1] = depth;
    return true;
}

static bool multiply(clq_plan *plan, clq_im2col_product *base, const clq_tensor *im2col,
                     int64_t first, const clq_tensor *result) {
    (void)first;
    const float_product *self = (float_product *)base;
    const clq_tensor columns = clq_transposed(&self->w);
    const clq_matrices matrices = clq_matrices_of(im2col, &columns);
    const clq_float_output output = {
        self->whole->options, self->bias, result->shape, matrices.columns, *result, false, NULL};
    return clq_plan_gemm(plan, plan->variant, &matrices, &output);
}

static bool plan_sums(clq_plan *plan, const clq_convolution *convolution, int64_t algorithm,
                      const clq_float_output *output) {
    if (algorithm >= WINOGRAD && clq_count(&convolution->w) > 0) {
        return clq_plan_winograd(plan, convolution, winograd_tile(algorithm), output);
    }
    clq_launch launch;
    if (clq_suits_direct(convolution)) {
        return clq_begin_direct(plan, &launch, convolution) &&
               clq_plan_float_epilogue(plan, &launch, output) &&
               clq_plan_direct(plan, &launch, convolution);
    }
    float_product product = {{.take_filters = take_filters, .multiply = multiply}, .whole = output};
    return clq_plan_im2col_gemm(plan, convolution, &product.base, &output->result);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_convolution convolution = clq_convolution_of(arguments);
    clq_float_output output = {
        .options = &arguments->options[OUTPUT_OPTIONS],
        .addend = arguments->operands[BIAS],
        .shape = clq_shape_with(&convolution.pixels, convolution.filters),
        .columns = convolution.filters,
    };
    return clq_begin_convolution(plan, &convolution, &results[0], &output.result) &&
           plan_sums(plan, &convolution, arguments->options[ALGORITHM].integer, &output) &&
           clq_end_convolution(plan, &convolution, &output.result, &results[0]);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    const clq_window last = clq_narrow_convolution(arguments, window);
    clq_narrow_columns(&arguments->operands[BIAS], &last);
}

const clq_operator clq_op_conv2d_float = {
    .name = "conv2d_float",
    .operands =
        {
            {"x", CLQ_PRODUCT_FLOATS, CLQ_STRIDED},
            {"w", CLQ_PRODUCT_FLOATS, CLQ_STRIDED},
            {"bias", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32) | CLQ_ONLY(CLQ_FLOAT16), CLQ_STRIDED},
        },
    .options = {CLQ_CONV_OPTIONS,
                {.name = "algorithm", .kind = CLQ_WORD, .words = ALGORITHMS},
                CLQ_FLOAT_OUTPUT_OPTIONS},
    .variants = &clq_gemm_variants,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
