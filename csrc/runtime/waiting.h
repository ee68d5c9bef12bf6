/* Waits that the user can end.
 *
 * Nothing ends a wait inside a driver, and any other way to wait is slower. So a context adds up
 * how long its unfinished work takes at best. Ahead of a driver's wait that must be long, a thread
 * of its own waits for the device, while the caller asks its status whether to give up. */
#ifndef CLQ_RUNTIME_WAITING_H
#define CLQ_RUNTIME_WAITING_H

#include "runtime/queue.h"

/* Whether the work that was submitted and is not known to be over, with `more` nanoseconds of it,
 * is worth a thread. Never for a status that cannot be interrupted. */
bool clq_wait_is_long(const clq_context *context, int64_t more, const clq_status *status);

/* Each does nothing unless the wait is long, so the driver's own wait must follow. Hold no lock.
 * After CLQ_INTERRUPTED the work goes on, and may use host memory while there are waiters. */
bool clq_outwait_event(clq_context *context, cl_event event, clq_status *status);
bool clq_outwait_queue(clq_queue *queue, int64_t more, clq_status *status);

/* Whether any thread still waits for a device, perhaps for a caller that gave up. */
bool clq_has_waiters(void);

#endif
