/* Waits: those that fail, and those that the user can end.
 *
 * A driver's wait may fail while the work runs on. No failure is reported until that work is over
 * or the context is lost, so nothing is freed or recycled under it.
 *
 * Nothing ends a wait inside a driver, and any other way to wait is slower. So a context adds up
 * how long its unfinished work takes at best. Ahead of a driver's wait that must be long, a thread
 * of its own waits for the device, while the caller asks its status whether to give up. */
#ifndef CLQ_RUNTIME_WAITING_H
#define CLQ_RUNTIME_WAITING_H

#include "runtime/context.h"

/* Settles each of its queues. Hold no lock but the pinned ring's. */
void clq_context_settle(clq_context *context);

/* Takes the outcome of a launcher's wait. It also fails if the context was lost meanwhile. */
bool clq_wait_ok(clq_context *context, clq_progress progress, clq_status *status);
#define CLQ_WAIT(status, context, function, ...) \
    clq_wait_ok(context, CLQ_LAUNCHER(&(context)->link, function, __VA_ARGS__, status), status)

/* After a fault in a call that lent host memory to the own queue: waits for what was enqueued. If
 * clq_work_goes_on(status) afterwards, the caller must keep that memory alive instead. */
void clq_recall_host_memory(clq_context *context, clq_status *status);

/* A command that was aborted is over, and loses the context. */
bool clq_command_poll(clq_context *context, clq_marker command, bool *over, clq_status *status);
bool clq_command_is_over(clq_context *context, clq_marker command);

/* The least duration of the work, on all queues, that is not known to be over. */
int64_t clq_queues_backlog(const clq_context *context);

/* A new marker, which is over when the queue's work so far is. */
bool clq_queue_mark(const clq_queue *queue, clq_marker *marker, clq_status *status);

/* A driver's wait that covers the own queue's work so far goes between these two. */
int64_t clq_own_work_so_far(const clq_context *context);
void clq_own_work_is_over(clq_context *context, int64_t so_far);

/* Whether the work that was submitted and is not known to be over, with `more` nanoseconds of it,
 * is worth a thread. Never for a status that cannot be interrupted. */
bool clq_wait_is_long(const clq_context *context, int64_t more, const clq_status *status);

/* Each does nothing unless the wait is long, so the driver's own wait must follow. Hold no lock.
 * After CLQ_INTERRUPTED the work goes on, and may use host memory while there are waiters. */
bool clq_outwait_marker(clq_context *context, clq_marker marker, clq_status *status);
bool clq_outwait_queue(clq_queue *queue, int64_t more, clq_status *status);

/* Whether any thread still waits for a device, perhaps for a caller that gave up. */
bool clq_has_waiters(void);

#endif
