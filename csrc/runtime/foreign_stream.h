/* Streams that belong to another library, such as torch's current one. Only the CUDA launcher has
 * them. The library keeps the order of their work and the lifetime of its memory, so a context
 * knows nothing of what runs there. */
#ifndef CLQ_RUNTIME_FOREIGN_STREAM_H
#define CLQ_RUNTIME_FOREIGN_STREAM_H

#include "runtime/context.h"

/* A queue that needs no closing, and has no work counters yet. */
clq_queue clq_foreign_queue(clq_context *context, clq_stream stream);

/* Gives it counters that no work which may run at the same time has. A graph may be replayed on any
 * stream, so each capture has its own. They last as long as the context. */
bool clq_find_work_counters(clq_queue *foreign, uint64_t capture, clq_status *status);

#endif
