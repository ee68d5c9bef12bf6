/* Further queues, and the events of runs on them. */
#include "binding/binding.h"

static PyObject *create_queue(PyObject *Py_UNUSED(module), PyObject *args) {
    clq_context *context;
    int profiling;
    if (!PyArg_ParseTuple(args, "O&p", clq_unwrap_context, &context, &profiling)) return NULL;
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    clq_queue *queue = clq_queue_create(context, profiling, &status);
    clq_leave_core(thread);
    return clq_report(queue != NULL, "Queue", &status) ? clq_wrap_queue(queue) : NULL;
}

static PyObject *finish_queue(PyObject *Py_UNUSED(module), PyObject *handle) {
    clq_queue *queue = clq_unwrap_queue(handle);
    if (!queue) return NULL;
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    const bool ok = clq_queue_finish(queue, &status);
    clq_leave_core(thread);
    return clq_report(ok, "finish", &status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *poll_event(PyObject *Py_UNUSED(module), PyObject *handle) {
    const clq_event *event = clq_unwrap_event(handle);
    if (!event) return NULL;
    clq_status status = {0};
    bool over = false;
    const bool ok = clq_event_poll(event, &over, &status);
    return clq_report(ok, "Event", &status) ? PyBool_FromLong(over) : NULL;
}

static PyObject *wait_for_event(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *handle;
    int timed;
    if (!PyArg_ParseTuple(args, "Op", &handle, &timed)) return NULL;
    const clq_event *event = clq_unwrap_event(handle);
    if (!event) return NULL;
    clq_status status = {0};
    clq_times_of_run times = {0};
    PyThreadState *thread = clq_enter_core(&status);
    const bool ok =
        timed ? clq_event_times(event, &times, &status) : clq_event_wait(event, &status);
    clq_leave_core(thread);
    if (!clq_report(ok, "Event", &status)) return NULL;
    return Py_BuildValue("KKKK", (unsigned long long)times.queued,
                         (unsigned long long)times.submitted, (unsigned long long)times.started,
                         (unsigned long long)times.ended);
}

static PyObject *create_event(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    clq_event *event = calloc(1, sizeof *event);
    return event ? clq_wrap_event(event) : PyErr_NoMemory();
}

bool clq_read_ticket(PyObject *object, clq_ticket *ticket) {
    *ticket = (clq_ticket){NULL, NULL};
    if (object == Py_None) return true;
    PyObject *queue, *event;
    if (!PyArg_ParseTuple(object, "OO", &queue, &event)) return false;
    ticket->queue = clq_unwrap_queue(queue);
    ticket->event = ticket->queue ? clq_unwrap_event(event) : NULL;
    return ticket->event != NULL;
}

PyMethodDef clq_queue_functions[] = {
    {"create_event", create_event, METH_NOARGS, NULL},
    {"create_queue", create_queue, METH_VARARGS, NULL},
    {"finish_queue", finish_queue, METH_O, NULL},
    {"poll_event", poll_event, METH_O, NULL},
    {"wait_for_event", wait_for_event, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
