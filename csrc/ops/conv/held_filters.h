/* The GPU's kernels for mobile networks, in which an item keeps four filters for many pixels. Each
 * is one launch, whatever the zero points, and multiplies with the plan's variant's instruction. */
#ifndef CLQ_OPS_CONV_HELD_FILTERS_H
#define CLQ_OPS_CONV_HELD_FILTERS_H

#include "ops/conv/convolution.h"
#include "ops/epilogue/epilogue.h"

/* x may have any strides. The sums must not need a check for overflow. */
typedef struct {
    clq_convolution convolution;
    clq_tensor x_zero_point, w_zero_point;
    clq_output output;
} clq_held_layer;

/* ops/conv/gpu_depthwise.c: the usual square filters and strides, and a multiple of 4 channels. */
bool clq_suits_gpu_depthwise(const clq_plan *plan, const clq_convolution *convolution);
bool clq_plan_gpu_depthwise(clq_plan *plan, clq_held_layer *layer);

/* ops/conv/thin.c: dense layers that would leave a product's tiles mostly empty. `packed` is w as
 * a [K, O] matrix, or absent. */
bool clq_suits_thin(const clq_plan *plan, const clq_held_layer *layer);
bool clq_plan_thin(clq_plan *plan, clq_held_layer *layer, const clq_tensor *packed);

/* What both share. Their indices have 32 bits, within an image and among pixels and items. */
enum { CLQ_HELD_FILTERS = 4, CLQ_HELD_INDEX_LIMIT = 1 << 30 };

/* Whether x, once it is dense, begins on a multiple of this many bytes. */
bool clq_will_be_aligned(const clq_tensor *x, int alignment);

int clq_held_group(const clq_plan *plan);

/* Defines what kernels/conv/held_filters.h needs, and passes ZERO_POINTS and the EPILOGUE. */
bool clq_end_held_launch(clq_plan *plan, clq_launch *launch, clq_held_layer *layer);

#endif
