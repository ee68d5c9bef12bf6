/* The one generic binding of every operator: check it, run it, or list its variants. */
#include "binding/binding.h"

#include "plan/oversized.h"

bool clq_read_and_check(const char *name, const char *label, PyObject *arguments, clq_call *call) {
    clq_status status = {0};
    return clq_read_call(name, label, arguments, call) &&
           clq_report(clq_call_check(call, &status), label, &status);
}

typedef PyObject *(*result_maker)(clq_call *call, int index);

static PyObject *list_of_results(clq_call *call, result_maker make) {
    PyObject *results = PyList_New(call->result_count);
    for (int i = 0; results && i < call->result_count; i++) {
        PyObject *result = make(call, i);
        if (!result || PyList_SetItem(results, i, result) < 0) Py_CLEAR(results);
    }
    return results;
}

static PyObject *description(clq_call *call, int i) {
    return clq_describe_tensor(&call->results[i]);
}
static PyObject *host_array(clq_call *call, int i) { return clq_new_host_array(&call->results[i]); }
static PyObject *device_view(clq_call *call, int i) {
    return clq_describe_tensor(&call->placed[i].destination);
}

PyObject *clq_device_results(clq_call *call) { return list_of_results(call, device_view); }

static PyObject *check(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name, *label;
    PyObject *arguments;
    clq_call call = {0};
    if (!PyArg_ParseTuple(args, "ssO!", &name, &label, &PyDict_Type, &arguments) ||
        !clq_read_and_check(name, label, arguments, &call)) {
        return NULL;
    }
    return list_of_results(&call, description);
}

/* By it, Python sees whether describing a call has read a device array's values. */
static _Thread_local long long runs_in_thread;

void clq_count_run(void) { runs_in_thread++; }

bool clq_begin_run(PyObject *args, clq_call *call, clq_context **context, const char **label,
                   PyObject **results) {
    const char *name;
    PyObject *arguments;
    int to_host;
    clq_choice *choice = &call->hints.choice;
    if (!PyArg_ParseTuple(args, "O&ssO!p|(iiii)", clq_unwrap_context, context, &name, label,
                          &PyDict_Type, &arguments, &to_host, &choice->rows, &choice->columns,
                          &choice->split_k, &choice->form) ||
        !clq_read_and_check(name, *label, arguments, call)) {
        return false;
    }
    clq_count_run();
    *results = NULL;
    if (!clq_is_given(&call->out[0]) && !to_host) return true;
    *results = clq_is_given(&call->out[0]) ? PyList_New(0) : list_of_results(call, host_array);
    return *results != NULL;
}

PyObject *clq_end_run(bool ok, PyObject *args, const char *label, clq_status *status,
                      clq_call *call, PyObject *results) {
    if (clq_work_goes_on(status)) {
        clq_keep_for_device(args);
        clq_keep_for_device(results);
        for (int i = 0; i < CLQ_MAX_RESULTS; i++) clq_keep_memory_for_device(&call->drafts[i]);
    }
    if (!clq_report(ok, label, status)) {
        Py_CLEAR(results);
    } else if (!results) {
        results = clq_device_results(call);
    }
    clq_call_release(call);
    return results;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *args) {
    clq_context *context;
    const char *label;
    PyObject *results;
    clq_call call = {0};
    if (!clq_begin_run(args, &call, &context, &label, &results)) return NULL;
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    const bool ok = clq_call_run_once(&call, context, &status);
    clq_leave_core(thread);
    return clq_end_run(ok, args, label, &status, &call, results);
}

static PyObject *run_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLongLong(runs_in_thread);
}

/* Those that the device offers, best first. To learn which are usable takes builds and checks. */
static PyObject *variant_names(PyObject *args, bool only_usable) {
    clq_context *context;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", clq_unwrap_context, &context, &name)) return NULL;
    const clq_operator *op = clq_find_operator(name);
    PyObject *names = op ? PyList_New(0) : NULL;
    for (int i = 0; names && i < op->variants->count; i++) {
        const clq_variant *variant = clq_variant_ranked(context, op->variants, i);
        clq_status status = {0};
        PyThreadState *thread = clq_enter_core(&status);
        const bool listed = only_usable
                                ? clq_variant_is_usable(context, op->variants, variant, &status)
                                : clq_variant_is_offered(context, variant);
        clq_leave_core(thread);
        PyObject *word =
            clq_report(true, name, &status) ? PyUnicode_FromString(variant->name) : NULL;
        if (!word || (listed && PyList_Append(names, word) < 0)) Py_CLEAR(names);
        Py_XDECREF(word);
    }
    return names;
}

static PyObject *variants(PyObject *Py_UNUSED(module), PyObject *args) {
    return variant_names(args, true);
}

static PyObject *offered_variants(PyObject *Py_UNUSED(module), PyObject *args) {
    return variant_names(args, false);
}

static PyObject *choose_variant(PyObject *Py_UNUSED(module), PyObject *args) {
    clq_context *context;
    const char *name, *label, *wanted;
    PyObject *given;
    if (!PyArg_ParseTuple(args, "O&ssO", clq_unwrap_context, &context, &name, &label, &given) ||
        !clq_read_variant(given, label, &wanted)) {
        return NULL;
    }
    const clq_operator *op = clq_find_operator(name);
    if (!op) return NULL;
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    const clq_variant *variant = clq_variant_choose(context, op->variants, wanted, 0,
                                                    context->device.max_group_size, &status);
    clq_leave_core(thread);
    if (!clq_report(variant != NULL, label, &status) || !variant) return NULL;
    return Py_BuildValue("si", variant->name, variant->layout);
}

PyMethodDef clq_call_functions[] = {
    {"check", check, METH_VARARGS, NULL},
    {"run", run, METH_VARARGS, NULL},
    {"run_count", run_count, METH_NOARGS, NULL},
    {"variants", variants, METH_VARARGS, NULL},
    {"offered_variants", offered_variants, METH_VARARGS, NULL},
    {"choose_variant", choose_variant, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
