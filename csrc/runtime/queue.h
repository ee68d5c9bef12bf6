/* A context's further queues, and the order between them.
 *
 * Work on any queue sees the results of all that was enqueued before it, on any queue. A further
 * queue waits for the context's own. Otherwise one run waits for another only if they share a
 * buffer that either writes. A run holds its buffers until it is over, so none is recycled early.
 */
#ifndef CLQ_RUNTIME_QUEUE_H
#define CLQ_RUNTIME_QUEUE_H

#include "runtime/buffer.h"

typedef struct {
    clq_buffer *buffer;
    bool written;
} clq_use;

/* A further queue. It keeps its context alive, and destroying it waits for its work. */
clq_queue *clq_queue_create(clq_context *context, bool profiling, clq_status *status);
void clq_queue_destroy(clq_queue *queue);
bool clq_queue_finish(clq_queue *queue, clq_status *status);

/* Waits for all its queues. After any fault but an interrupt, they are idle or it is lost. */
bool clq_context_finish(clq_context *context, clq_status *status);

/* Goes ahead of any work with these buffers. NULL `uses` stand for every buffer. Fails if the
 * context is lost. */
bool clq_queue_await(clq_queue *queue, const clq_use *uses, int count, clq_status *status);

/* Has a further or a foreign queue wait for the work that the context's own has so far. */
bool clq_await_own_queue(const clq_queue *queue, clq_status *status);

/* Follows such work, even if only some of it was enqueued, and sends it to the device. It takes
 * `duration` nanoseconds at best. */
bool clq_queue_submit(clq_queue *queue, const clq_use *uses, int count, int64_t duration,
                      clq_status *status);

#endif
