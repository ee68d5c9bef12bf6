/* What the 8-bit and the float convolution share: their geometry, and the ways to compute one. */
#ifndef CLQ_OPS_CONV_CONVOLUTION_H
#define CLQ_OPS_CONV_CONVOLUTION_H

#include "plan/operator.h"

extern const char *const clq_image_layouts[];

/* Both operators start their operands with x and w, as CLQ_STRIDED, and their options with these.
 * Pairs are (vertical, horizontal). A window sets `size`, the result's, and moves `before`. */
enum {
    CLQ_CONV_LAYOUT,
    CLQ_CONV_GROUPS,
    CLQ_CONV_SAME,
    CLQ_CONV_STRIDE,
    CLQ_CONV_DILATION = CLQ_CONV_STRIDE + 2,
    CLQ_CONV_BEFORE = CLQ_CONV_DILATION + 2,
    CLQ_CONV_AFTER = CLQ_CONV_BEFORE + 2,
    CLQ_CONV_SIZE = CLQ_CONV_AFTER + 2,
    CLQ_CONV_OPTION_COUNT = CLQ_CONV_SIZE + 2,
};
#define CLQ_CONV_PAIR(name) CLQ_INTEGER_OPTION(name "_y"), CLQ_INTEGER_OPTION(name "_x")
#define CLQ_CONV_OPTIONS \
    {.name = "layout", .kind = CLQ_WORD, .words = clq_image_layouts}, \
        CLQ_INTEGER_OPTION("groups"), CLQ_INTEGER_OPTION("same"), CLQ_CONV_PAIR("stride"), \
        CLQ_CONV_PAIR("dilation"), CLQ_CONV_PAIR("before"), CLQ_CONV_PAIR("after"), \
        CLQ_CONV_PAIR("size")

typedef struct {
    clq_tensor x, w; /* views as [N, H, W, C] and [O, KH, KW, C / groups], whatever the layout */
    bool channels_first;
    bool keeps_strides; /* x is read as it lies, or made dense by whoever computes with it */
    int64_t groups, filters;
    int64_t stride[2], dilation[2], before[2];
    clq_shape pixels; /* the result's: [N, H, W] */
} clq_convolution;

bool clq_check_convolution(const clq_arguments *arguments, clq_status *status);

/* These take checked arguments. */
clq_convolution clq_convolution_of(const clq_arguments *arguments);
clq_tensor clq_convolution_result(const clq_convolution *convolution, clq_dtype dtype);

/* Narrows x, w and the options. Returns the window as [N, H, W, O]. */
clq_window clq_narrow_convolution(clq_arguments *arguments, clq_window *window);

/* The products that are summed for each result. */
static inline int64_t clq_convolution_depth(const clq_convolution *convolution) {
    return clq_shape_product(&convolution->w.shape, 1, 4);
}

/* Makes x dense, and gives a dense [N, H, W, O] to compute. Ending puts that in the result. */
bool clq_begin_convolution(clq_plan *plan, clq_convolution *convolution, const clq_tensor *result,
                           clq_tensor *computed);
bool clq_end_convolution(clq_plan *plan, const clq_convolution *convolution,
                         const clq_tensor *computed, const clq_tensor *result);

/* For a kernel's IMAGE. */
void clq_pass_image(clq_launch *launch, const clq_convolution *convolution);

/* ops/conv/direct.c: for depthwise and other narrow groups, where a matrix would be mostly padding.
 * The caller passes the zero points and the EPILOGUE between the last two. */
bool clq_suits_direct(const clq_convolution *convolution);
bool clq_begin_direct(clq_plan *plan, clq_launch *launch, const clq_convolution *convolution);
bool clq_plan_direct(clq_plan *plan, const clq_launch *launch, const clq_convolution *convolution);

/* ops/conv/im2col.c: as products with the im2col matrix, which is written for a part of the pixels
 * at a time. Each of its rows is padded to a multiple of 16 bytes. */
typedef struct clq_im2col_product {
    /* Readies the filters [first, first + w's count), for rows of `depth`.
     */
    bool (*take_filters)(clq_plan *plan, struct clq_im2col_product *self, const clq_tensor *w,
                         int64_t first, int64_t depth);
    /* Multiplies the im2col rows of the pixels from `first` on by those filters. */
    bool (*multiply)(clq_plan *plan, struct clq_im2col_product *self, const clq_tensor *im2col,
                     int64_t first, const clq_tensor *result);
    clq_tensor padding; /* a parameter: the code that pixels beyond the image hold */
} clq_im2col_product;

bool clq_plan_im2col_gemm(clq_plan *plan, const clq_convolution *convolution,
                          clq_im2col_product *product, const clq_tensor *computed);

/* Fills a matrix with one group's im2col rows, from those of pixel `first` on. */
bool clq_plan_im2col(clq_plan *plan, const clq_convolution *convolution, const clq_tensor *padding,
                     int64_t group, int64_t first, const clq_tensor *im2col);

/* Whether x is its own im2col matrix. */
bool clq_is_pointwise(const clq_convolution *convolution);

/* Filters as a dense [filters, K]. */
bool clq_plan_filter_rows(clq_plan *plan, const clq_tensor *w, clq_tensor *rows);

/* The bytes that a part of a convolution's intermediate values may take. */
int64_t clq_workspace_size(const clq_plan *plan);

#endif
