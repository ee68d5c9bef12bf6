/* The GPU's kernels that keep some filters for many pixels. Each multiplies with the plan's
 * variant's instruction. */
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

/* ops/conv/resident.c: on Hopper, large layers whose filters fit in shared memory. */
bool clq_suits_resident(const clq_plan *plan, const clq_held_layer *layer);
bool clq_plan_resident(clq_plan *plan, clq_held_layer *layer, const clq_tensor *packed);

/* What they share. Their indices have 32 bits, within an image and among pixels and items. */
enum { CLQ_HELD_FILTERS = 4, CLQ_HELD_INDEX_LIMIT = 1 << 30 };

/* Whether x, once it is dense, begins on a multiple of this many bytes. */
bool clq_will_be_aligned(const clq_tensor *x, int alignment);

int clq_held_group(const clq_plan *plan);

/* Packs w as CLQ_COLUMNS, with its sums, unless `packed` is that already. */
bool clq_plan_filter_columns(clq_plan *plan, const clq_tensor *w, clq_tensor *packed);

/* Both define what kernels/conv/held_filters.h needs. The second passes ZERO_POINTS and the
 * EPILOGUE too. */
void clq_define_held_layer(const clq_plan *plan, clq_launch *launch, const clq_held_layer *layer);
bool clq_end_held_launch(clq_plan *plan, clq_launch *launch, clq_held_layer *layer);

#endif
