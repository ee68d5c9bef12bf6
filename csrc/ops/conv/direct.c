#include "ops/conv/convolution.h"
#include "plan/copy.h"
#include "plan/streams.h"

enum { NARROW = 16, MOST_TAPS = 32 };

bool clq_suits_direct(const clq_convolution *convolution) {
    const int64_t inputs = convolution->w.shape.size[3];
    return inputs == 0 || (convolution->groups > 1 &&
                           clq_min(inputs, convolution->filters / convolution->groups) < NARROW);
}

/* The pixels that an item of kernels/conv/wide_depthwise.cl takes, or 0 if that does not suit. */
static int strip_of(const clq_plan *plan, const clq_convolution *convolution) {
    enum { STRIP = 32 };
    const int64_t channels = convolution->x.shape.size[3];
    if (convolution->x.dtype != CLQ_INT16 || convolution->groups != channels ||
        convolution->filters != channels || clq_convolution_depth(convolution) > MOST_TAPS) {
        return 0;
    }
    if (clq_plans_for_cpu(plan)) return STRIP;
    const int lanes = clq_natural_lanes(plan);
    if (channels % lanes || !clq_is_aligned(&convolution->x, 2 * lanes)) return 0;
    const int64_t vectors = clq_shape_count(&convolution->pixels) * channels / lanes;
    return (int)clq_max(clq_min(vectors / clq_resident_items(plan), STRIP), 1);
}

/* A CPU has one program for all sizes but the most usual. */
static void define_taps(const clq_plan *plan, clq_launch *launch, int rows, int columns) {
    if (clq_plans_for_cpu(plan) && (rows != 3 || columns != 3)) return;
    clq_define(launch, "TAPS", rows * columns);
    clq_define(launch, "TAP_COLUMNS", columns);
}

bool clq_begin_direct(clq_plan *plan, clq_launch *launch, const clq_convolution *convolution) {
    static const int FILTERS_LAST[] = {1, 2, 3, 0};
    clq_tensor w = clq_permuted(&convolution->w, FILTERS_LAST);
    if (!clq_plan_dense(plan, &w, clq_computed_type(w.dtype))) return false;
    const int32_t group[2] = {(int32_t)w.shape.size[2],
                              (int32_t)(convolution->filters / convolution->groups)};
    *launch = (clq_launch){.path = "conv/direct.cl", .role = CLQ_MAIN};
    clq_define_type(launch, "A", convolution->x.dtype);
    clq_define_type(launch, "B", w.dtype);
    clq_define(launch, "ONE_TO_ONE", group[0] == 1 && group[1] == 1);
    clq_pass_tensor(launch, &convolution->x);
    clq_pass_tensor(launch, &w);
    clq_pass_image(launch, convolution);
    const int32_t strips[2] = {strip_of(plan, convolution),
                               (int32_t)clq_shape_count(&convolution->pixels)};
    if (strips[0]) {
        launch->path = "conv/wide_depthwise.cl";
        clq_define(launch, "MOST_TAPS", MOST_TAPS);
        define_taps(plan, launch, (int)w.shape.size[0], (int)w.shape.size[1]);
        clq_pass(launch, strips, sizeof strips);
        return true;
    }
    clq_pass(launch, group, sizeof group);
    clq_pass_long(launch, convolution->x.shape.size[3]);
    return true;
}

bool clq_plan_direct(clq_plan *plan, const clq_launch *launch, const clq_convolution *convolution) {
    const int strip = (int)clq_max(strip_of(plan, convolution), 1);
    return clq_plan_vectors(plan, launch,
                            clq_divide_up(clq_shape_count(&convolution->pixels), strip),
                            convolution->filters);
}
