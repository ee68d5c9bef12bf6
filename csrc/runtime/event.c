#include "runtime/event.h"

#include "runtime/drivers.h"
#include "runtime/waiting.h"

void clq_event_add(clq_event *event, clq_context *context, cl_event command) {
    if (!event->first) {
        *event = (clq_event){clq_context_retain(context), command, NULL};
        return;
    }
    if (event->last) context->cl->ReleaseEvent(event->last);
    event->last = command;
}

void clq_event_release(clq_event *event) {
    if (!event->first || clq_drivers_are_given_up()) return;
    event->context->cl->ReleaseEvent(event->first);
    if (event->last) event->context->cl->ReleaseEvent(event->last);
    clq_context_release(event->context);
    *event = (clq_event){0};
}

static cl_event final_command(const clq_event *event) {
    return event->last ? event->last : event->first;
}

bool clq_event_poll(const clq_event *event, bool *over, clq_status *status) {
    cl_event command = final_command(event);
    *over = true;
    if (!clq_drivers_usable(status)) return false;
    return !command || (clq_opencl_ok(status, clq_command_poll(event->context, command, over),
                                      "clGetEventInfo") &&
                        clq_context_usable(event->context, status));
}

bool clq_event_wait(const clq_event *event, clq_status *status) {
    cl_event command = final_command(event);
    if (!clq_drivers_usable(status)) return false;
    return !command || (clq_outwait_event(event->context, command, status) &&
                        CLQ_WAIT(status, event->context, WaitForEvents, 1, &command));
}

static bool read_clock(const clq_event *event, cl_uint which, cl_ulong *time, clq_status *status) {
    cl_event command = which == CLQ_CL_PROFILING_COMMAND_END ? final_command(event) : event->first;
    return !command || CLQ_CALL(status, event->context->cl, GetEventProfilingInfo, command, which,
                                sizeof *time, time, NULL);
}

bool clq_event_times(const clq_event *event, clq_times_of_run *times, clq_status *status) {
    *times = (clq_times_of_run){0};
    return clq_event_wait(event, status) &&
           read_clock(event, CLQ_CL_PROFILING_COMMAND_QUEUED, &times->queued, status) &&
           read_clock(event, CLQ_CL_PROFILING_COMMAND_SUBMIT, &times->submitted, status) &&
           read_clock(event, CLQ_CL_PROFILING_COMMAND_START, &times->started, status) &&
           read_clock(event, CLQ_CL_PROFILING_COMMAND_END, &times->ended, status);
}
