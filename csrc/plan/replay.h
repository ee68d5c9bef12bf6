/* A replay is one step that stands for many, which the launcher has recorded with their addresses:
 * under CUDA, a graph. It saves the host's time for each launch, and most of the device's. */
#ifndef CLQ_PLAN_REPLAY_H
#define CLQ_PLAN_REPLAY_H

#include "plan/plan.h"

static inline bool clq_has_replays(const clq_context *context) {
    return context->link.launcher->replay != NULL;
}

/* Where the launcher can, replaces each row of steps that use no placeholder by a replay. The plan
 * has no guard, must keep those steps' memory, and then runs only on the context's own queue. Free
 * its replays even if this fails. */
bool clq_plan_make_replays(clq_plan *plan, clq_status *status);
void clq_plan_free_replays(clq_plan *plan);

#endif
