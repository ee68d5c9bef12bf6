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

enum { CLQ_WORK_COUNTERS = 1024 };

typedef struct clq_flight clq_flight;

typedef struct clq_queue {
    clq_context *context;
    cl_command_queue handle;
    cl_mem work_counter;    /* ints that are 0 between kernels, which use them to share out work */
    int64_t counter_serial; /* as a buffer's */
    struct clq_queue *next;
    clq_flight *oldest, *newest; /* its runs that may not be over */
} clq_queue;

typedef struct {
    clq_mutex lock;
    clq_queue *first;
    atomic_int flights;
    _Atomic int64_t duration; /* of those flights */
} clq_further_queues;

/* For the context's own queue, which holds no reference to it. Close it even if opening fails. */
bool clq_queue_open(clq_queue *queue, clq_context *context, bool profiling, clq_status *status);
void clq_queue_close(clq_queue *queue);

/* A further queue. It keeps its context alive, and destroying it waits for its work. */
clq_queue *clq_queue_create(clq_context *context, bool profiling, clq_status *status);
void clq_queue_destroy(clq_queue *queue);
bool clq_queue_finish(clq_queue *queue, clq_status *status);

/* Goes ahead of any work with these buffers. NULL `uses` stand for every buffer. */
bool clq_queue_await(clq_queue *queue, const clq_use *uses, int count, clq_status *status);

/* Follows such work, even if only some of it was enqueued, and sends it to the device. It takes
 * `duration` nanoseconds at best. */
bool clq_queue_submit(clq_queue *queue, const clq_use *uses, int count, int64_t duration,
                      clq_status *status);

/* The sum of those durations, on all queues, for the work that is not known to be over. */
int64_t clq_queues_backlog(const clq_context *context);

/* A new event, which is over when the queue's work so far is. */
bool clq_queue_mark(const clq_queue *queue, cl_event *event, clq_status *status);

/* A driver's wait that covers the own queue's work so far goes between these two. */
int64_t clq_own_work_so_far(const clq_context *context);
void clq_own_work_is_over(clq_context *context, int64_t so_far);

#endif
