#include "runtime/foreign_stream.h"

#include <stdlib.h>

clq_queue clq_foreign_queue(clq_context *context, clq_stream stream) {
    return (clq_queue){.context = context, .stream = stream, .is_foreign = true};
}

static bool add_counters(clq_queue *foreign, uint64_t capture, clq_status *status) {
    clq_context *context = foreign->context;
    clq_foreign_counters *added = malloc(sizeof *added);
    if (!added) return clq_out_of_memory(status);
    if (!clq_queue_make_counters(foreign, status)) {
        free(added);
        return false;
    }
    *added = (clq_foreign_counters){context->foreign_counters, foreign->stream, capture,
                                    foreign->work_counter};
    context->foreign_counters = added;
    return true;
}

bool clq_find_work_counters(clq_queue *foreign, uint64_t capture, clq_status *status) {
    clq_context *context = foreign->context;
    clq_lock(&context->lock);
    const clq_foreign_counters *each = context->foreign_counters;
    while (each && (each->stream != foreign->stream || each->capture != capture)) each = each->next;
    if (each) foreign->work_counter = each->memory;
    const bool ok = each || add_counters(foreign, capture, status);
    clq_unlock(&context->lock);
    return ok;
}
