/* A plan without its memory, to be bound to other arrays that are laid out alike.
 *
 * It keeps the steps, the device's copies of small host constants, and where each other slot gets
 * its memory: from one of the caller's arrays, or from the pool for a workspace or a new result.
 * Binding does no planning. An unbound plan never changes, so threads may run it at once. It must
 * not outlive its context. */
#ifndef CLQ_PLAN_UNBOUND_H
#define CLQ_PLAN_UNBOUND_H

#include "plan/call.h"

typedef struct clq_unbound_plan clq_unbound_plan;

/* No plan depends on more of an array's place than its remainder by this: see clq_is_aligned. */
enum { CLQ_PLANNED_ALIGNMENT = 64 };

/* Where one of the caller's arrays begins. With no buffer and no host, it stands for no array. */
typedef struct {
    clq_buffer *buffer;
    int64_t offset; /* in the buffer, in bytes */
    char *host;
} clq_location;

typedef struct {
    const clq_location *each;
    int count;
} clq_locations;

/* Before clq_call_prepare. A host operand that is at none of the locations is a constant. */
void clq_call_keep_constants(clq_call *call, const clq_locations *locations);

/* Of a prepared call. It is the caller's to destroy, and NULL if the call cannot be bound again. */
clq_unbound_plan *clq_call_unbind(const clq_call *call, const clq_locations *locations);

/* A plan of many calls begins with its ports: placeholders for dense bytes that come or go with
 * each run. It keeps the memory of all its other slots, and replays the steps that use only those
 * (plan/replay.h). The ports that are written are its results.
 *
 * Port i is bound to location i, which is on the device and aligned as the placeholder says, or on
 * the host, or, for a result, nowhere yet. Host memory is used where it lies if the placeholder has
 * an `alignment` and the memory has it too. */
clq_unbound_plan *clq_plan_unbind(const clq_plan *plan, int port_count, clq_status *status);

/* Binds the plan and runs it, as clq_call_run would. The arrays must differ from the first ones in
 * nothing but their place and their values: not in their alignment, the memory that they share, or
 * how far apart they are within it. `made` gets a reference to the buffer of each result that has
 * no location. */
bool clq_bind_and_run(const clq_unbound_plan *unbound, const clq_location *locations,
                      clq_queue *queue, clq_event *event, clq_buffer **made, clq_status *status);

/* A plan can also be bound to plain addresses and run on another library's stream, under the CUDA
 * launcher. Its call is prepared with the hint `is_abstract`, on placeholders, and its results have
 * locations. An operand that has memory and no location is a constant. The caller then gives it an
 * address for each location, as aligned as that location's offset was, and a workspace of this size
 * on a multiple of CLQ_WORKSPACE_ALIGNMENT. Nothing is allocated, and nothing waits unless the plan
 * has a guard, so a graph can capture the run. */
enum { CLQ_WORKSPACE_ALIGNMENT = 256 };
int64_t clq_unbound_workspace_size(const clq_unbound_plan *unbound);
bool clq_run_at_addresses(clq_unbound_plan *unbound, clq_stream stream, uint64_t workspace,
                          const uint64_t *addresses, clq_status *status);

/* What it holds, on the host and the device together. */
int64_t clq_unbound_plan_bytes(const clq_unbound_plan *unbound);
void clq_unbound_plan_destroy(clq_unbound_plan *unbound);

#endif
