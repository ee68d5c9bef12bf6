#include "ops/conv/held_filters.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { LONGEST_STRIP = 16, COLUMNS = 2 };

bool clq_suits_gpu_depthwise(const clq_plan *plan, const clq_convolution *convolution) {
    const int64_t *w = convolution->w.shape.size, stride = convolution->stride[0];
    const bool is_usual = (w[1] == 3 || w[1] == 5) && w[2] == w[1] && stride <= 2 &&
                          convolution->stride[1] == stride && convolution->dilation[0] == 1 &&
                          convolution->dilation[1] == 1;
    const int64_t vectors = convolution->filters / CLQ_HELD_FILTERS;
    const int code_size = (int)clq_item_size(&convolution->x);
    return !clq_plans_for_cpu(plan) && is_usual && w[3] == 1 &&
           convolution->groups == convolution->filters &&
           convolution->filters % CLQ_HELD_FILTERS == 0 &&
           clq_will_be_aligned(&convolution->x, CLQ_HELD_FILTERS * code_size) &&
           clq_will_be_aligned(&convolution->w, CLQ_HELD_FILTERS) &&
           clq_times(convolution->x.shape.size[2] + 16, convolution->filters * code_size) <
               CLQ_HELD_INDEX_LIMIT &&
           clq_times(clq_shape_count(&convolution->pixels), vectors) < INT32_MAX - 1024;
}

/* Long strips share an item's first steps among many results, and short ones fill the device. */
static int64_t strip_length(const clq_plan *plan, int64_t height, int64_t items_across) {
    const int64_t wanted = clq_resident_items(plan) / items_across;
    return clq_divide_up(height, clq_max(wanted, clq_divide_up(height, LONGEST_STRIP)));
}

/* Each takes registers, which larger filters and small GPUs cannot spare. */
static int steps_ahead(const clq_plan *plan, int64_t taps) {
    return taps == 3 && clq_plan_device(plan)->features & CLQ_NVIDIA_MMA ? 3 : 1;
}

bool clq_plan_gpu_depthwise(clq_plan *plan, clq_held_layer *layer) {
    clq_convolution *convolution = &layer->convolution;
    clq_tensor *x = &convolution->x, *w = &convolution->w;
    if (!clq_plan_dense(plan, x, x->dtype) || !clq_plan_dense(plan, w, w->dtype)) return false;
    const int64_t *size = convolution->pixels.size;
    const int64_t vectors = convolution->filters / CLQ_HELD_FILTERS;
    const int64_t tiles = clq_divide_up(size[2], COLUMNS), across = size[0] * tiles * vectors;
    const int64_t rows = strip_length(plan, size[1], across), strips = clq_divide_up(size[1], rows);
    const int32_t sizes[2] = {(int32_t)(across * strips), (int32_t)rows};

    clq_launch launch = clq_variant_launch(plan, plan->variant);
    launch.path = "conv/depthwise.cl";
    launch.any_group = true;
    clq_define(&launch, "TAPS", (int)w->shape.size[1]);
    clq_define(&launch, "STRIDE", (int)convolution->stride[0]);
    clq_define(&launch, "PIXELS", COLUMNS);
    clq_define(&launch, "AHEAD", steps_ahead(plan, w->shape.size[1]));
    clq_pass_bytes(&launch, x);
    clq_pass_bytes(&launch, w);
    clq_pass_image(&launch, convolution);
    clq_pass(&launch, sizes, sizeof sizes);
    clq_pass_divisor(&launch, vectors);
    clq_pass_divisor(&launch, tiles);
    clq_pass_divisor(&launch, strips);
    const int group = clq_held_group(plan);
    return clq_end_held_launch(plan, &launch, layer) &&
           clq_plan_launch(plan, &launch, clq_divide_up(sizes[0], group), group);
}
