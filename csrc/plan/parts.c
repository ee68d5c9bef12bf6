#include "plan/parts.h"

clq_window clq_cut_part(const clq_operator *op, clq_arguments *arguments, clq_tensor *results,
                        int result_count, const clq_window *wanted) {
    clq_window computed = *wanted;
    op->narrow(arguments, &computed);
    for (int i = 0; i < result_count; i++)
        clq_narrow(&results[i], 0, wanted, wanted->whole.ndim - results[i].shape.ndim);
    return computed;
}

/* After the outermost loop nothing is spare, so what follows gets memory of just its size. */
static void change_lifetimes(clq_plan *plan, int from, int to) {
    for (int slot = 0; slot < plan->slot_count; slot++) {
        if (plan->lifetimes[slot] == from) plan->lifetimes[slot] = to;
    }
}

bool clq_plan_parts(clq_plan *plan, int64_t length, int64_t part_length, clq_part_planner *planner,
                    const void *work) {
    bool ok = true;
    plan->depth++;
    for (int64_t start = 0; ok && start < length; start += part_length) {
        ok = planner(plan, work, start, clq_min(start + part_length, length));
        change_lifetimes(plan, plan->depth, CLQ_SPARE);
    }
    if (--plan->depth == 0) change_lifetimes(plan, CLQ_SPARE, CLQ_LASTING);
    return ok;
}
