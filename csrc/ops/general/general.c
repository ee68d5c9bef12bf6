#include "ops/general/general.h"

#include "plan/copy.h"

enum { CPU_SHARE = 4096 }; /* the elements that a work-group takes */

void clq_pass_typed(clq_launch *launch, const clq_tensor *tensor) {
    const int32_t type[2] = {clq_item_size(tensor), (unsigned char)clq_dtypes[tensor->dtype].kind};
    clq_pass_bytes(launch, tensor);
    clq_pass(launch, type, sizeof type);
}

bool clq_plan_runs(clq_plan *plan, clq_launch *launch, const clq_segments *segments, int team) {
    clq_teams teams = {clq_natural_group(plan), team, 1};
    if (teams.group == 1 && segments->length <= segments->segment_length)
        teams.run = clq_divide_up(CPU_SHARE, clq_max(segments->length, 1));
    clq_pass_long(launch, teams.run);
    clq_pass_long(launch, false); /* no store bypasses the caches */
    return clq_plan_teams(plan, launch, segments, &teams);
}

bool clq_plan_rows(clq_plan *plan, clq_launch *launch, int64_t rows, int64_t length) {
    const int lanes = clq_natural_lanes(plan), group = clq_natural_group(plan);
    const int64_t segment_length = group == 1 ? CPU_SHARE : group * lanes;
    int team = 1;
    while (team < group && (int64_t)team * lanes < length) team *= 2;
    return clq_plan_runs(plan, launch, &(clq_segments){rows, length, segment_length, lanes, 1},
                         team);
}

bool clq_check_pair(const clq_tensor *a, const clq_tensor *b, clq_dtype dtype, clq_tensor *result,
                    clq_status *status) {
    clq_shape shape;
    if (!clq_shape_broadcast(&a->shape, &b->shape, &shape)) {
        return clq_fail(status, CLQ_VALUE_ERROR, "the shapes %s and %s do not broadcast",
                        clq_shape_text(&a->shape).text, clq_shape_text(&b->shape).text);
    }
    *result = clq_tensor_of(dtype, &shape);
    return true;
}

bool clq_plan_pairs(clq_plan *plan, clq_launch *launch, const clq_tensor *a, const clq_tensor *b,
                    const clq_tensor *result) {
    clq_tensor left = clq_broadcast_to(a, &result->shape);
    clq_tensor right = clq_broadcast_to(b, &result->shape);
    clq_merge_axes(&left, &right);
    const int last = left.shape.ndim - 1;
    clq_tensor outer;
    if (!clq_plan_axis_table(plan, &left, &right, last, &outer)) return false;

    const int64_t steps[] = {left.stride[last] / clq_item_size(a),
                             right.stride[last] / clq_item_size(b)};
    clq_pass_typed(launch, a);
    clq_pass_typed(launch, b);
    clq_pass_typed(launch, result);
    clq_pass(launch, steps, sizeof steps);
    clq_pass_tensor(launch, &outer);
    clq_pass_long(launch, last);
    return clq_plan_rows(plan, launch, clq_shape_product(&left.shape, 0, last),
                         left.shape.size[last]);
}
