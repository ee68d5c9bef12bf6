#include "binding/binding.h"

#include "runtime/drivers.h"

static const char CONTEXT[] = "clquant.context";
static const char BUFFER[] = "clquant.buffer";
static const char CALL[] = "clquant.call";
static const char QUEUE[] = "clquant.queue";
static const char EVENT[] = "clquant.event";

/* The last reference to a context waits for its queue, so each of these lets go of the GIL. */
static void drop(const char *kind, void *pointer) {
    PyThreadState *thread = clq_enter_core(NULL);
    if (kind == CONTEXT) clq_context_release(pointer);
    if (kind == BUFFER) clq_buffer_release(pointer);
    if (kind == QUEUE) clq_queue_destroy(pointer);
    if (kind == CALL) clq_call_release(pointer);
    if (kind == EVENT) clq_event_release(pointer);
    if (kind == CALL || kind == EVENT) free(pointer);
    clq_leave_core(thread);
}

static void destroy_capsule(PyObject *capsule) {
    const char *kind = PyCapsule_GetName(capsule);
    drop(kind, PyCapsule_GetPointer(capsule, kind));
}

static PyObject *wrap(const char *kind, void *pointer) {
    PyObject *capsule = PyCapsule_New(pointer, kind, destroy_capsule);
    if (!capsule) drop(kind, pointer);
    return capsule;
}

static void end_loan(PyObject *capsule) {
    if (clq_drivers_are_given_up()) return;
    const clq_buffer *buffer = clq_unwrap_buffer(capsule);
    clq_status ignored = {0};
    PyThreadState *thread = clq_enter_core(NULL);
    (void)clq_context_finish(buffer->context, &ignored);
    clq_leave_core(thread);
    const bool is_idle = !buffer->context->lost;
    destroy_capsule(capsule);
    if (is_idle) Py_DECREF((PyObject *)PyCapsule_GetContext(capsule));
}

PyObject *clq_wrap_loan(clq_buffer *buffer, PyObject *owner) {
    PyObject *capsule = wrap(BUFFER, buffer);
    if (capsule) {
        PyCapsule_SetContext(capsule, Py_NewRef(owner));
        PyCapsule_SetDestructor(capsule, end_loan);
    }
    return capsule;
}

PyObject *clq_wrap_context(clq_context *context) { return wrap(CONTEXT, context); }
PyObject *clq_wrap_buffer(clq_buffer *buffer) { return wrap(BUFFER, buffer); }
PyObject *clq_wrap_call(clq_call *allocated) { return wrap(CALL, allocated); }
PyObject *clq_wrap_queue(clq_queue *queue) { return wrap(QUEUE, queue); }
PyObject *clq_wrap_event(clq_event *allocated) { return wrap(EVENT, allocated); }

int clq_unwrap_context(PyObject *capsule, void *context) {
    clq_context **place = (clq_context **)context;
    *place = PyCapsule_GetPointer(capsule, CONTEXT);
    return *place != NULL;
}

clq_buffer *clq_unwrap_buffer(PyObject *capsule) { return PyCapsule_GetPointer(capsule, BUFFER); }
clq_call *clq_unwrap_call(PyObject *capsule) { return PyCapsule_GetPointer(capsule, CALL); }
clq_queue *clq_unwrap_queue(PyObject *capsule) { return PyCapsule_GetPointer(capsule, QUEUE); }
clq_event *clq_unwrap_event(PyObject *capsule) { return PyCapsule_GetPointer(capsule, EVENT); }
