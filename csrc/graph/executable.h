/* A graph that is ready to run in one context: an unbound plan, and what is known of its ports.
 * It never changes, so threads may run it at once. Their runs take turns in the one arena. */
#ifndef CLQ_GRAPH_EXECUTABLE_H
#define CLQ_GRAPH_EXECUTABLE_H

#include "graph/sharing.h"
#include "plan/report.h"
#include "plan/unbound.h"

typedef struct {
    char *label, *members; /* its own copies of the node's */
    const char *variant;
    clq_dtype dtype; /* of its first result */
    clq_shape shape;
    int launch_count;
} clq_node_report;

/* A guard does not stop a graph. Its flag is copied aside, and all are read at the end. */
typedef struct {
    int node;
    clq_code code;
    const char *message;
} clq_late_guard;

typedef struct {
    clq_context *context;
    clq_unbound_plan *plan; /* its ports are the inputs, the outputs, and the flags if it has any */
    int alignment;          /* that an array on the device needs to be bound to a port */
    int64_t arena_size;
    clq_constants constants; /* that a sibling may share */
    clq_node_report *nodes;
    clq_launch_report *launches;
    clq_late_guard *guards;
    int node_count, launch_count, guard_count;
} clq_executable;

/* As clq_bind_and_run. The flags' location is host memory for an int32 to each guard. */
bool clq_executable_run(const clq_executable *executable, const clq_location *locations,
                        const int32_t *flags, clq_buffer **made, clq_status *status);

void clq_executable_release(clq_executable *executable);

#endif
