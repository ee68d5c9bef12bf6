/* Working without the GIL: Ctrl-C meanwhile, and what is still under way at exit. */
#include "binding/binding.h"

#include <pythread.h>

#include "runtime/drivers.h"
#include "runtime/waiting.h"

static unsigned long main_thread;
static atomic_int threads_in_core;
static PyObject *lent; /* a list of what failed calls have left in a device's hands */

typedef struct last_context {
    clq_context *context;
    struct last_context *next;
} last_context;
static last_context *last_contexts;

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

/* A driver that is compiling or computing when the process exits can crash it. By now a daemon
 * thread can end its call, but not begin another. */
static void let_devices_finish(void) {
    if (clq_drivers_are_given_up()) return;
    while (atomic_load(&threads_in_core) > 0 || clq_has_waiters()) clq_sleep(1);
    clq_status ignored = {0};
    for (const last_context *each = last_contexts; each; each = each->next) {
        (void)clq_context_finish(each->context, &ignored);
    }
}

static PyObject *start_threads(PyObject *Py_UNUSED(module), PyObject *identity) {
    if (!main_thread) Py_AtExit(let_devices_finish);
    main_thread = PyLong_AsUnsignedLong(identity);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *finish_at_exit(PyObject *Py_UNUSED(module), PyObject *capsule) {
    clq_context *context;
    if (!clq_unwrap_context(capsule, (void *)&context)) return NULL;
    last_context *added = malloc(sizeof *added);
    if (!added) return PyErr_NoMemory();
    *added = (last_context){clq_context_retain(context), last_contexts};
    last_contexts = added;
    return Py_NewRef(Py_None);
}

static PyObject *give_up_drivers(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    clq_drivers_give_up();
    return Py_NewRef(Py_None);
}

PyMethodDef clq_thread_functions[] = {
    {"start_threads", start_threads, METH_O, NULL},
    {"finish_at_exit", finish_at_exit, METH_O, NULL},
    {"give_up_drivers", give_up_drivers, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
