#include "ops/conv/convolution.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { NARROW = 16 };

bool clq_suits_direct(const clq_convolution *convolution) {
    const int64_t inputs = convolution->w.shape.size[3];
    return inputs == 0 || (convolution->groups > 1 &&
                           clq_min(inputs, convolution->filters / convolution->groups) < NARROW);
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
    clq_pass(launch, group, sizeof group);
    clq_pass_long(launch, convolution->x.shape.size[3]);
    return true;
}

bool clq_plan_direct(clq_plan *plan, const clq_launch *launch, const clq_convolution *convolution) {
    return clq_plan_vectors(plan, launch, clq_shape_count(&convolution->pixels),
                            convolution->filters);
}
