#include "plan/report.h"

static bool outranks(const clq_step *later, const clq_step *earlier) {
    if (later->launch.role == CLQ_MAIN || earlier->launch.role == CLQ_PLACING) return true;
    return later->launch.role == CLQ_ORDINARY && earlier->launch.role == CLQ_ORDINARY &&
           later->launch.global_size > earlier->launch.global_size;
}

static const clq_step *main_launch(const clq_plan *plan) {
    const clq_step *found = NULL;
    for (const clq_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->kind == CLQ_LAUNCH_STEP && (!found || outranks(step, found))) found = step;
    }
    return found;
}

/* A CPU's driver may put the private memory of all a group's items on one thread's stack. */
static int largest_group(const clq_plan *plan) {
    int largest = clq_plan_device(plan)->kind == CLQ_CPU ? 256 : 1024;
    while (largest > 1 && largest > plan->largest_groups.adaptable) largest /= 2;
    return largest;
}

bool clq_plan_report(const clq_plan *plan, int step, clq_launch_report *report) {
    const clq_step *found = &plan->steps[step];
    if (found->kind != CLQ_LAUNCH_STEP) return false;

    *report = (clq_launch_report){
        .path = found->launch.program->path,
        .options = found->launch.program->options.text,
        .global_size = (int64_t)found->launch.global_size,
        .local_size = (int64_t)found->launch.local_size,
        .largest_local_size = found->launch.any_group ? largest_group(plan) : 0,
        .is_main = found == main_launch(plan),
    };
    return true;
}
