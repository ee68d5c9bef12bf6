/* Calls that are planned on placeholders, and run at addresses on another library's stream. */
#include "binding/binding.h"

#include "plan/unbound.h"
#include "runtime/cuda_launcher.h"

static const char LAUNCHABLE[] = "clquant.launchable";
enum { MAX_ARRAYS = CLQ_MAX_OPERANDS + CLQ_MAX_RESULTS };

typedef struct {
    clq_unbound_plan *plan;
    clq_context *context;
    int array_count;
    char label[64];
} launchable;

static PyObject *placeholder(PyObject *Py_UNUSED(module), PyObject *args) {
    clq_context *context;
    long long size;
    if (!PyArg_ParseTuple(args, "O&L", clq_unwrap_context, &context, &size)) return NULL;
    clq_status status = {0};
    clq_buffer *buffer = clq_buffer_placeholder(context, size, &status);
    return clq_report(buffer != NULL, "placeholder", &status) ? clq_wrap_buffer(buffer) : NULL;
}

static void destroy(launchable *own) {
    PyThreadState *thread = clq_enter_core(NULL);
    clq_unbound_plan_destroy(own->plan);
    clq_context_release(own->context);
    clq_leave_core(thread);
    free(own);
}

static void destroy_capsule(PyObject *capsule) {
    destroy(PyCapsule_GetPointer(capsule, LAUNCHABLE));
}

static bool read_locations(PyObject *views, const char *label, clq_location *each, int *count) {
    if (PyTuple_Size(views) > MAX_ARRAYS) {
        PyErr_Format(PyExc_ValueError, "%s: a call has at most %d arrays", label, MAX_ARRAYS);
        return false;
    }
    for (*count = 0; *count < PyTuple_Size(views); ++*count) {
        clq_tensor array = {0};
        if (!clq_read_tensor(PyTuple_GetItem(views, *count), label, "each array", &array))
            return false;
        each[*count] = (clq_location){array.buffer, array.offset, NULL};
    }
    return true;
}

/* The foreign stream does not follow the context's own, on which the constants were sent. */
static bool wait_for_constants(const clq_plan *plan, clq_status *status) {
    for (int slot = 0; slot < plan->slot_count; slot++) {
        if (plan->slots[slot].buffer->memory)
            return clq_queue_finish(&plan->context->queue, status);
    }
    return true;
}

static bool plan_launchable(launchable *own, clq_call *call, const clq_locations *locations,
                            clq_status *status) {
    if (own->context->link.launcher != &clq_cuda_launcher ||
        !call->out[call->result_count - 1].buffer) {
        return clq_fail(
            status, CLQ_VALUE_ERROR,
            "only a call in a \"cuda\" context, with an out, can be launched at addresses");
    }
    if (!clq_call_prepare(call, own->context, status) || !wait_for_constants(&call->plan, status))
        return false;
    call->is_provisional = false; /* there will be no second try */
    own->plan = clq_call_unbind(call, locations);
    return own->plan || clq_fail(status, CLQ_VALUE_ERROR,
                                 "the call uses an array that is not listed, or too many");
}

static PyObject *make_launchable(PyObject *Py_UNUSED(module), PyObject *args) {
    clq_context *context;
    const char *name, *label;
    PyObject *arguments, *views;
    clq_call call = {.hints.is_abstract = true};
    clq_choice *choice = &call.hints.choice;
    clq_location each[MAX_ARRAYS];
    clq_locations locations = {each, 0};
    if (!PyArg_ParseTuple(args, "O&ssO!O!(iiii)", clq_unwrap_context, &context, &name, &label,
                          &PyDict_Type, &arguments, &PyTuple_Type, &views, &choice->rows,
                          &choice->columns, &choice->split_k, &choice->form) ||
        !clq_read_and_check(name, label, arguments, &call) ||
        !read_locations(views, label, each, &locations.count)) {
        return NULL;
    }
    launchable *own = calloc(1, sizeof *own);
    if (!own) return PyErr_NoMemory();
    *own = (launchable){.context = clq_context_retain(context), .array_count = locations.count};
    snprintf(own->label, sizeof own->label, "%s", label);

    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    const bool ok = plan_launchable(own, &call, &locations, &status);
    const bool waits = clq_plan_has_guard(&call.plan, 0);
    clq_call_release(&call);
    clq_leave_core(thread);
    PyObject *capsule =
        clq_report(ok, label, &status) ? PyCapsule_New(own, LAUNCHABLE, destroy_capsule) : NULL;
    if (!capsule) {
        destroy(own);
        return NULL;
    }
    return Py_BuildValue("NLN", capsule, (long long)clq_unbound_workspace_size(own->plan),
                         PyBool_FromLong(waits));
}

static PyObject *launch(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    enum { STREAM = 1, WORKSPACE, ARRAYS };
    launchable *own = count > 0 ? PyCapsule_GetPointer(args[0], LAUNCHABLE) : NULL;
    if (!own || count != ARRAYS + own->array_count)
        return PyErr_Format(
            PyExc_TypeError,
            "launch takes a launchable, a stream, a workspace and each array's address");
    uint64_t numbers[ARRAYS + MAX_ARRAYS] = {0};
    for (Py_ssize_t i = STREAM; i < count; i++) {
        numbers[i] = PyLong_AsUnsignedLongLong(args[i]);
        if (numbers[i] == UINT64_MAX && PyErr_Occurred()) return NULL;
    }
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(NULL); /* its caller frees the memory after a fault */
    const bool ok = clq_run_at_addresses(own->plan, clq_stream_at(numbers[STREAM]),
                                         numbers[WORKSPACE], &numbers[ARRAYS], &status);
    clq_leave_core(thread);
    return ok || clq_report(false, own->label, &status) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef clq_launching_functions[] = {
    {"placeholder", placeholder, METH_VARARGS, NULL},
    {"make_launchable", make_launchable, METH_VARARGS, NULL},
    {"launch", (PyCFunction)(void (*)(void))launch, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};
