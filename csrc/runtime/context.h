/* One device in use: its queues, and the pool, programs and pinned memory that go with it.
 * The modules that keep those lie below this one. Those that work with a context lie above it.
 *
 * Any thread may use a context. Its own queue is in order, so whatever is enqueued on a recycled
 * buffer runs after that buffer's earlier uses. runtime/queue.h keeps that true of further ones.
 *
 * A context is lost if its work cannot be waited for, or if the driver has aborted some. Nothing is
 * then known of its buffers' contents or of when they are free. So it recycles none, and refuses
 * all further work. */
#ifndef CLQ_RUNTIME_CONTEXT_H
#define CLQ_RUNTIME_CONTEXT_H

#include <stdatomic.h>

#include "base/system.h"
#include "runtime/device.h"
#include "runtime/pinned.h"
#include "runtime/pool.h"
#include "runtime/program_table.h"

enum { CLQ_WORK_COUNTERS = 1024 };

typedef struct clq_flight clq_flight;

typedef struct clq_queue {
    clq_context *context;
    clq_stream stream;
    bool is_foreign;         /* see runtime/foreign_stream.h */
    clq_memory work_counter; /* ints that are 0 between kernels, which use them to share out work */
    int64_t counter_serial;  /* as a buffer's */
    struct clq_queue *next;
    clq_flight *oldest, *newest; /* its runs that may not be over */
} clq_queue;

typedef struct {
    clq_mutex lock;
    clq_queue *first;
    atomic_int flights;
    _Atomic int64_t duration; /* of those flights */
} clq_further_queues;

typedef struct clq_foreign_counters {
    struct clq_foreign_counters *next;
    clq_stream stream;
    uint64_t capture;
    clq_memory memory;
} clq_foreign_counters;

enum { CLQ_MAX_VARIANTS = 64 };

/* The outcome of a variant's known-answer check. */
typedef struct {
    const void *variant;
    bool passed;
    bool too_large; /* its work-groups, for the driver */
} clq_verdict;

struct clq_context {
    atomic_int references;
    atomic_bool lost;
    clq_device device;
    bool simulating;           /* see clq_context_create */
    bool unoptimized;          /* a CPU that simulates a GPU builds four times as fast so */
    bool writes_in_place;      /* borrowed memory needs no mapping */
    _Alignas(2) char probe[2]; /* to find that out, and alive for as long as the queue */
    int64_t workspace_limit;   /* in bytes; see plan/workspace.h */
    clq_link link;
    clq_queue queue;
    clq_mutex enqueue_lock; /* guards the kernels' arguments, and keeps a run's steps together */
    _Atomic int64_t submitted, finished; /* durations of its work, summed from the start */
    clq_further_queues further;
    clq_pool pool;
    clq_programs programs;
    clq_pinned pinned;
    clq_mutex lock; /* guards the rest */
    clq_foreign_counters *foreign_counters;
    int verdict_count;
    clq_verdict verdicts[CLQ_MAX_VARIANTS];
};

/* The caller owns one reference. `cache_folder` may be NULL.
 *
 * `simulated` is NULL except in tests, where it lets one device reach the code that others run. The
 * context then treats its device as that kind, with memory of its own and no rounded division;
 * offers every variant whose instruction can be emulated; and does not round buffer sizes up. */
clq_context *clq_context_create(const clq_device *device, const clq_launcher *launcher,
                                const char *cache_folder, int64_t cache_limit,
                                const clq_device_kind *simulated, clq_status *status);
clq_context *clq_context_retain(clq_context *context);
void clq_context_release(clq_context *context);

void clq_context_lose(clq_context *context);
bool clq_any_context_was_lost(void);

/* Fails in a forked child too. If the context is lost, that is added to the status's message. */
bool clq_context_usable(const clq_context *context, clq_status *status);

/* A wait that is not left to fail: afterwards the queue's work is over, or the context is lost. */
bool clq_queue_settle(const clq_queue *queue);

/* Give a queue its handles, and take them back. Close it even if opening fails. */
bool clq_queue_open(clq_queue *queue, clq_context *context, bool profiling, clq_status *status);
void clq_queue_close(clq_queue *queue);
bool clq_queue_make_counters(clq_queue *queue, clq_status *status);

#endif
