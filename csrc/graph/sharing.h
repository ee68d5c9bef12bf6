/* Graphs of one model for different shapes keep one copy of its weights.
 *
 * The form that weights take on the device may depend on a kernel, and so on the shapes. So each
 * graph prepares its own, and then gives up those whose bytes a sibling has already. */
#ifndef CLQ_GRAPH_SHARING_H
#define CLQ_GRAPH_SHARING_H

#include "plan/plan.h"

/* The first bytes of a buffer that no run writes. It is not a reference. */
typedef struct {
    clq_buffer *buffer;
    int64_t size;
} clq_constant;

typedef struct {
    clq_constant *each;
    int count;
} clq_constants;

/* Drops those of `own` that the plan does not hold. Each of the rest is replaced, there and in the
 * plan, by any equal one that is on offer. Two of the plan's slots may then have one buffer. */
bool clq_share_constants(clq_plan *plan, clq_constants *own, const clq_constants *offered);

#endif
