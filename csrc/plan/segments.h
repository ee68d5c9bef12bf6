/* Shares rows out among work items, for every kernel that is not a matrix product, so that one
 * kernel keeps a device busy whether its rows are few and long or many and short.
 *
 * Rows are cut into segments. A team of neighbouring items walks each segment, a vector of `lanes`
 * elements at a time: a single item on a CPU, up to a whole group on a GPU. The kernel's side is
 * kernels/common/segments.h, and its parameter list ends with SEGMENTS. */
#ifndef CLQ_PLAN_SEGMENTS_H
#define CLQ_PLAN_SEGMENTS_H

#include "plan/plan.h"

typedef struct {
    int64_t rows;
    int64_t length; /* a row of length 0 still has one, empty, segment */
    int64_t segment_length;
    int lanes;
    int vectors_per_item; /* to aim for, where a team could be larger */
} clq_segments;

bool clq_plan_segments(clq_plan *plan, const clq_launch *launch, const clq_segments *segments);

/* The same with the teams spelled out. `run` is 1 unless the kernel takes STREAMS. */
typedef struct {
    int group, team;
    int64_t run; /* of segments, that a team takes one after another */
} clq_teams;

bool clq_plan_teams(clq_plan *plan, const clq_launch *launch, const clq_segments *segments,
                    const clq_teams *teams);

/* For kernels that map vectors of elements to vectors of elements. */
bool clq_plan_vectors(clq_plan *plan, const clq_launch *launch, int64_t rows, int64_t length);

/* For kernels whose items take one index at a time. */
bool clq_plan_items(clq_plan *plan, const clq_launch *launch, int64_t rows, int64_t length);

static inline bool clq_plans_for_cpu(const clq_plan *plan) {
    return clq_plan_device(plan)->kind == CLQ_CPU;
}

/* The number of 32-bit values in a vector, and of items in a group. */
int clq_natural_lanes(const clq_plan *plan);
int clq_natural_group(const clq_plan *plan);

/* About as many as a GPU runs at once, if each takes many registers. */
int64_t clq_resident_items(const clq_plan *plan);

/* Defines what kernels/common/vectors.h needs. */
void clq_define_lanes(const clq_plan *plan, clq_launch *launch, int lanes);

#endif
