/* The first and the last command of one run, to wait for it and to time it. */
#ifndef CLQ_RUNTIME_EVENT_H
#define CLQ_RUNTIME_EVENT_H

#include "runtime/context.h"

typedef struct {
    clq_context *context;
    clq_marker first, last; /* NULL if there was no command; `last` also if there was one */
} clq_event;

/* The event takes over `command`. */
void clq_event_add(clq_event *event, clq_context *context, clq_marker command);
void clq_event_release(clq_event *event);

bool clq_event_poll(const clq_event *event, bool *over, clq_status *status);
bool clq_event_wait(const clq_event *event, clq_status *status);

/* Waits. The run's queue must be a profiling one. All are 0 for a run with no command. */
bool clq_event_times(const clq_event *event, clq_times_of_run *times, clq_status *status);

#endif
