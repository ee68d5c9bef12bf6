/* Calls that are configured once and run later. */
#include "binding/binding.h"

#include "plan/report.h"

/* None, or a (start, stop) for each axis, within the result. */
static bool narrow_to(PyObject *bounds, const char *label, clq_call *call) {
    if (bounds == Py_None) return true;
    const clq_shape *shape = &call->results[0].shape;
    clq_window window = {0};
    for (int axis = 0; axis < shape->ndim; axis++) {
        PyObject *pair = PyTuple_GetItem(bounds, axis);
        long long start, stop;
        if (!pair || !PyArg_ParseTuple(pair, "LL", &start, &stop)) return false;
        window.start[axis] = start;
        window.stop[axis] = stop;
    }
    clq_status status = {0};
    return clq_report(clq_call_narrow(call, &window, &status), label, &status);
}

static PyObject *list_of_choices(const clq_offers *offers) {
    PyObject *list = PyList_New(offers->count);
    for (int i = 0; list && i < offers->count; i++) {
        const clq_choice *each = &offers->choices[i];
        PyObject *choice =
            Py_BuildValue("iiii", each->rows, each->columns, each->split_k, each->form);
        if (!choice || PyList_SetItem(list, i, choice) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *configure(PyObject *Py_UNUSED(module), PyObject *args) {
    clq_context *context;
    const char *name, *label;
    PyObject *arguments, *window;
    clq_offers offers = {.count = 0};
    clq_hints hints = {.offers = &offers};
    clq_choice *choice = &hints.choice;
    if (!PyArg_ParseTuple(args, "O&ssO!O(ii(iiii))", clq_unwrap_context, &context, &name, &label,
                          &PyDict_Type, &arguments, &window, &hints.local_size,
                          &hints.batch_modifier, &choice->rows, &choice->columns, &choice->split_k,
                          &choice->form)) {
        return NULL;
    }
    clq_count_run();
    clq_call *call = calloc(1, sizeof *call);
    if (!call) return PyErr_NoMemory();
    call->hints = hints;
    PyObject *handle = clq_wrap_call(call);
    if (!handle) return NULL;
    PyObject *configured = NULL;
    if (clq_read_and_check(name, label, arguments, call)) {
        PyObject *parallelisable = clq_call_is_parallelisable(call) ? Py_True : Py_False;
        if (narrow_to(window, label, call)) {
            clq_status status = {0};
            PyThreadState *thread = clq_enter_core(&status);
            const bool ok = clq_call_prepare(call, context, &status);
            clq_leave_core(thread);
            if (clq_report(ok, label, &status)) {
                configured =
                    Py_BuildValue("OsONN", handle, call->plan.variant->name, parallelisable,
                                  clq_device_results(call), list_of_choices(&offers));
            }
        }
    }
    call->hints.offers = call->plan.hints.offers = NULL;
    Py_DECREF(handle);
    return configured;
}

static PyObject *launches(PyObject *Py_UNUSED(module), PyObject *handle) {
    const clq_call *call = clq_unwrap_call(handle);
    PyObject *list = call ? PyList_New(0) : NULL;
    for (int step = 0; list && step < call->plan.step_count; step++) {
        clq_launch_report report;
        if (!clq_plan_report(&call->plan, step, &report)) continue;
        PyObject *launch =
            Py_BuildValue("ssLLLO", report.path, report.options, (long long)report.global_size,
                          (long long)report.local_size, (long long)report.largest_local_size,
                          report.is_main ? Py_True : Py_False);
        if (!launch || PyList_Append(list, launch) < 0) Py_CLEAR(list);
        Py_XDECREF(launch);
    }
    return list;
}

static PyObject *held_bytes(PyObject *Py_UNUSED(module), PyObject *handle) {
    const clq_call *call = clq_unwrap_call(handle);
    return call ? PyLong_FromLongLong(clq_plan_bytes(&call->plan)) : NULL;
}

static PyObject *run_configured(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *handle, *where = Py_None;
    const char *label;
    clq_ticket ticket;
    if (!PyArg_ParseTuple(args, "Os|O", &handle, &label, &where)) return NULL;
    clq_call *call = clq_unwrap_call(handle);
    if (!call || !clq_read_ticket(where, &ticket)) return NULL;
    if (call->is_running) Py_RETURN_FALSE;

    call->is_running = clq_plan_has_guard(&call->plan, 0);
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    const bool ok = clq_call_run(call, ticket.queue, ticket.event, &status);
    clq_leave_core(thread);
    call->is_running = false;
    return clq_report(ok, label, &status) ? Py_NewRef(Py_True) : NULL;
}

PyMethodDef clq_plan_functions[] = {
    {"configure", configure, METH_VARARGS, NULL},
    {"launches", launches, METH_O, NULL},
    {"held_bytes", held_bytes, METH_O, NULL},
    {"run_configured", run_configured, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
