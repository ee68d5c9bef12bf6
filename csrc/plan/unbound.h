/* A prepared call without its arrays, to be run again on others that are laid out alike.
 *
 * It keeps the steps, and the device's copies of small host constants. The caller's arrays are
 * bound for each run, and the workspace and new results come from the pool for each run. It never
 * changes, so threads may run it at once. It must not outlive its context. */
#ifndef CLQ_PLAN_UNBOUND_H
#define CLQ_PLAN_UNBOUND_H

#include "plan/call.h"

typedef struct clq_replay clq_replay;

/* Where one of the caller's arrays is. With neither member, it stands for no array. */
typedef struct {
    clq_buffer *buffer;
    char *host; /* its first element */
} clq_location;

/* In place of clq_call_prepare. A host operand that is at none of the places is a constant. The
 * replay is the caller's to destroy, and is NULL if the call cannot be repeated. */
bool clq_call_record(clq_call *call, clq_context *context, const clq_location *places, int count,
                     clq_replay **replay, clq_status *status);

/* The arrays at `places` must differ from the recorded ones in nothing but their place and their
 * values: not in their offset, their alignment or the memory that they share. `made` gets a
 * reference to the buffer of each result that has no place of the caller's. */
bool clq_replay_run(const clq_replay *replay, const clq_location *places, clq_buffer **made,
                    clq_status *status);

/* What it holds, on the host and the device together. */
int64_t clq_replay_bytes(const clq_replay *replay);
void clq_replay_destroy(clq_replay *replay);

#endif
