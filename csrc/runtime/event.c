#include "runtime/event.h"

#include "runtime/drivers.h"
#include "runtime/waiting.h"

void clq_event_add(clq_event *event, clq_context *context, clq_marker command) {
    if (!event->first) {
        *event = (clq_event){clq_context_retain(context), command, NULL};
        return;
    }
    if (event->last) CLQ_LAUNCHER(&context->link, release_marker, event->last);
    event->last = command;
}

void clq_event_release(clq_event *event) {
    if (!event->first || clq_drivers_are_given_up()) return;
    CLQ_LAUNCHER(&event->context->link, release_marker, event->first);
    if (event->last) CLQ_LAUNCHER(&event->context->link, release_marker, event->last);
    clq_context_release(event->context);
    *event = (clq_event){0};
}

static clq_marker final_command(const clq_event *event) {
    return event->last ? event->last : event->first;
}

bool clq_event_poll(const clq_event *event, bool *over, clq_status *status) {
    clq_marker command = final_command(event);
    *over = true;
    if (!clq_drivers_usable(status)) return false;
    return !command || (clq_command_poll(event->context, command, over, status) &&
                        clq_context_usable(event->context, status));
}

bool clq_event_wait(const clq_event *event, clq_status *status) {
    clq_marker command = final_command(event);
    if (!clq_drivers_usable(status)) return false;
    return !command || (clq_outwait_marker(event->context, command, status) &&
                        CLQ_WAIT(status, event->context, wait, command));
}

bool clq_event_times(const clq_event *event, clq_times_of_run *times, clq_status *status) {
    *times = (clq_times_of_run){0};
    return clq_event_wait(event, status) &&
           (!event->first || CLQ_LAUNCHER(&event->context->link, time, event->first,
                                          final_command(event), times, status));
}
