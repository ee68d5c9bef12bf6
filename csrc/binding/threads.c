/* Working without the GIL, and Ctrl-C meanwhile. */
#include "binding/binding.h"

#include <pythread.h>

#include "runtime/waiting.h"

static unsigned long main_thread;
static atomic_int threads_in_core;
static PyObject *lent; /* a list of what failed calls have left in a device's hands */

void clq_set_main_thread(unsigned long identity) { main_thread = identity; }
bool clq_any_thread_is_in_core(void) { return atomic_load(&threads_in_core) > 0; }

static bool signal_handler_raises(void) {
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool raised = PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    return raised;
}

PyThreadState *clq_enter_core(clq_status *status) {
    if (status && PyThread_get_thread_ident() == main_thread) {
        status->interrupts = signal_handler_raises;
    }
    atomic_fetch_add(&threads_in_core, 1);
    return PyEval_SaveThread();
}

void clq_leave_core(PyThreadState *thread) {
    atomic_fetch_sub(&threads_in_core, 1);
    PyEval_RestoreThread(thread);
}

void clq_keep_for_device(PyObject *object) {
    if (!object) return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (!lent) lent = PyList_New(0);
    if (!lent || PyList_Append(lent, object) < 0) Py_INCREF(object); /* for good, then */
    PyErr_Restore(type, value, traceback);
}

static void free_memory(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, NULL)); }

void clq_keep_memory_for_device(char **allocated) {
    PyObject *capsule = *allocated ? PyCapsule_New(*allocated, NULL, free_memory) : NULL;
    clq_keep_for_device(capsule);
    Py_XDECREF(capsule);
    *allocated = NULL;
}

void clq_drop_what_was_kept(void) {
    if (lent && !clq_has_waiters() && !clq_any_context_was_lost()) Py_CLEAR(lent);
}
