/* Enqueues a plan's steps.
 *
 * The steps between two guards enter the queue together, with no other thread's among them, so two
 * runs that share a workspace or a result take turns. A guard waits for the device, and others go
 * on meanwhile: threads must not run one plan at once if it has a guard. */
#ifndef CLQ_PLAN_RUN_H
#define CLQ_PLAN_RUN_H

#include "plan/plan.h"
#include "runtime/event.h"

/* `queue` is NULL for the context's own. `event`, if not NULL, starts out as zeros, and is the
 * caller's to release even on failure. */
bool clq_plan_run(const clq_plan *plan, clq_queue *queue, clq_event *event, clq_status *status);

#endif
