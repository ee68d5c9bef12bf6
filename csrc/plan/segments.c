#include "plan/segments.h"

enum { WARP = 32, LARGEST_GROUP = 256, CPU_SEGMENT = 16384, GROUPS_PER_LAUNCH = 1 << 22 };

int clq_natural_lanes(const clq_plan *plan) { return clq_plans_for_cpu(plan) ? 16 : 4; }

int clq_natural_group(const clq_plan *plan) {
    if (plan->hints.local_size) return plan->hints.local_size;
    int group = clq_plans_for_cpu(plan) ? 1 : LARGEST_GROUP;
    while (group > 1 && group > plan->largest_groups.adaptable) group /= 2;
    return group;
}

int64_t clq_resident_items(const clq_plan *plan) {
    enum { ITEMS_TO_A_UNIT = 640, SIMULATED = 32 }; /* few, so that small tests have long walks */
    if (plan->context->simulating) return SIMULATED;
    return (int64_t)clq_plan_device(plan)->compute_units * ITEMS_TO_A_UNIT;
}

void clq_define_lanes(const clq_plan *plan, clq_launch *launch, int lanes) {
    clq_define(launch, "LANES", lanes);
    clq_define(launch, "ON_CPU", clq_plans_for_cpu(plan));
    if (lanes > 1 && clq_plan_device(plan)->features & CLQ_NVIDIA_MMA)
        clq_define(launch, "ON_AMPERE", 1);
    if (clq_plan_device(plan)->features & CLQ_NVIDIA_WGMMA) clq_define(launch, "ON_HOPPER", 1);
}

/* A power of two. Up to a warp, a wider team means wider memory accesses. */
static int team_size(const clq_segments *segments, int group) {
    const int64_t vectors =
        clq_divide_up(clq_min(segments->segment_length, segments->length), segments->lanes);
    int team = 1;
    while (team < group &&
           (int64_t)team * (team < WARP ? 1 : segments->vectors_per_item) < vectors) {
        team *= 2;
    }
    return team;
}

bool clq_plan_segments(clq_plan *plan, const clq_launch *launch, const clq_segments *segments) {
    const int group = clq_natural_group(plan);
    const clq_teams teams = {group, team_size(segments, group), 1};
    return clq_plan_teams(plan, launch, segments, &teams);
}

bool clq_plan_teams(clq_plan *plan, const clq_launch *launch, const clq_segments *segments,
                    const clq_teams *teams) {
    const int64_t per_group = teams->group / teams->team * teams->run;
    const int64_t per_row = clq_max(clq_divide_up(segments->length, segments->segment_length), 1);
    const int64_t count = clq_times(segments->rows, per_row);
    const int64_t per_launch = GROUPS_PER_LAUNCH * per_group;
    for (int64_t first = 0; first < count; first += per_launch) {
        const int64_t end = clq_min(first + per_launch, count);
        clq_launch own = *launch;
        own.any_group = true;
        clq_define_lanes(plan, &own, segments->lanes);
        clq_pass_long(&own, first);
        clq_pass_long(&own, end);
        clq_pass_long(&own, segments->length);
        clq_pass_long(&own, segments->segment_length);
        clq_pass_long(&own, per_row);
        clq_pass_long(&own, __builtin_ctz((unsigned)teams->team));
        if (!clq_plan_launch(plan, &own, clq_divide_up(end - first, per_group), teams->group)) {
            return false;
        }
    }
    return true;
}

bool clq_plan_vectors(clq_plan *plan, const clq_launch *launch, int64_t rows, int64_t length) {
    const int lanes = clq_natural_lanes(plan);
    const int per_item = 4;
    const int64_t segment_length =
        clq_plans_for_cpu(plan) ? CPU_SEGMENT : (int64_t)clq_natural_group(plan) * lanes * per_item;
    return length == 0 ||
           clq_plan_segments(plan, launch,
                             &(clq_segments){rows, length, segment_length, lanes, per_item});
}

bool clq_plan_items(clq_plan *plan, const clq_launch *launch, int64_t rows, int64_t length) {
    const int64_t segment_length = clq_plans_for_cpu(plan) ? 1024 : clq_natural_group(plan);
    return length == 0 ||
           clq_plan_segments(plan, launch, &(clq_segments){rows, length, segment_length, 1, 1});
}
