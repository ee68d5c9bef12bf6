#include "plan/replay.h"

#include <string.h>

#include "plan/run.h"
#include "runtime/drivers.h"
#include "runtime/foreign_stream.h"

static bool has_its_memory(const clq_plan *plan, const clq_step *step) {
    const clq_step_slots slots = clq_slots_of(step);
    bool all = true;
    for (int i = 0; i < slots.count; i++) all = all && plan->slots[slots.each[i]].buffer->memory;
    return all;
}

static clq_replay record(const clq_plan *plan, int first, int end, clq_status *status) {
    clq_link *link = &plan->context->link;
    clq_queue recorder = clq_foreign_queue(plan->context, CLQ_LAUNCHER(link, begin_replay, status));
    if (!recorder.stream) return NULL;
    recorder.work_counter = plan->context->queue.work_counter;
    clq_plan part = *plan;
    part.steps += first;
    part.step_count = end - first;
    if (clq_plan_run(&part, &recorder, NULL, status))
        return CLQ_LAUNCHER(link, end_replay, recorder.stream, status);
    clq_status later_fault = {0};
    clq_replay broken = CLQ_LAUNCHER(link, end_replay, recorder.stream, &later_fault);
    if (broken) CLQ_LAUNCHER(link, free_replay, broken);
    return NULL;
}

bool clq_plan_make_replays(clq_plan *plan, clq_status *status) {
    for (int first = 0; clq_has_replays(plan->context) && first < plan->step_count; first++) {
        int end = first;
        while (end < plan->step_count && has_its_memory(plan, &plan->steps[end])) end++;
        if (end - first < 2) continue;
        clq_replay replay = record(plan, first, end, status);
        if (!replay) return false;
        plan->steps[first] = (clq_step){CLQ_REPLAY_STEP, .replay = replay};
        memmove(&plan->steps[first + 1], &plan->steps[end],
                (size_t)(plan->step_count - end) * sizeof *plan->steps);
        plan->step_count -= end - first - 1;
    }
    return true;
}

void clq_plan_free_replays(clq_plan *plan) {
    for (int i = 0; i < plan->step_count && !clq_drivers_are_given_up(); i++) {
        if (plan->steps[i].kind == CLQ_REPLAY_STEP)
            CLQ_LAUNCHER(&plan->context->link, free_replay, plan->steps[i].replay);
    }
}
