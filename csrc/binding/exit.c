/* Lets the work that is still under way finish before the process exits. */
#include "binding/binding.h"

#include "runtime/drivers.h"
#include "runtime/waiting.h"

typedef struct last_context {
    clq_context *context;
    struct last_context *next;
} last_context;
static last_context *last_contexts;

/* A driver that is compiling or computing when the process exits can crash it. By now a daemon
 * thread can end its call, but not begin another. */
static void let_devices_finish(void) {
    if (clq_drivers_are_given_up()) return;
    while (clq_any_thread_is_in_core() || clq_has_waiters()) clq_sleep(1);
    clq_status ignored = {0};
    for (const last_context *each = last_contexts; each; each = each->next) {
        (void)clq_context_finish(each->context, &ignored);
    }
}

static PyObject *start_threads(PyObject *Py_UNUSED(module), PyObject *identity) {
    static bool is_registered;
    if (!is_registered) is_registered = Py_AtExit(let_devices_finish) == 0;
    clq_set_main_thread(PyLong_AsUnsignedLong(identity));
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

PyMethodDef clq_exit_functions[] = {
    {"start_threads", start_threads, METH_O, NULL},
    {"finish_at_exit", finish_at_exit, METH_O, NULL},
    {"give_up_drivers", give_up_drivers, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
