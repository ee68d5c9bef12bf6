/* The short way for a call that came before: from the user's arguments to a bound plan, with no
 * description and no planning. python/clquant/_runtime/_repeats.py decides what may be recorded. */
#include "binding/memo.h"

#include "plan/oversized.h"

static struct {
    PyTypeObject *array_type;
    PyObject *view_type, *new_tuple;
    PyObject *current_context, *view_name, *context_name, *memo_name;
} python;

/* A call's key, and references to its context and its entry, either of which may be NULL. */
typedef struct {
    PyObject *context;
    clq_memo *memo;
    clq_entry *entry;
    clq_ticket ticket;
    clq_key key;
} lookup;

/* False if the call has no key or no context. The long way then raises any error that is due. */
static bool look_up(lookup *found, PyObject *const *call, bool *is_due) {
    found->context = NULL;
    found->entry = NULL;
    if (!clq_key_read(&found->key, call[0], call[1], call[2])) return false;
    PyObject *resident = found->key.resident;
    found->context = resident ? PyObject_GetAttr(resident, python.context_name)
                              : PyObject_CallNoArgs(python.current_context);
    PyObject *capsule = found->context ? PyObject_GetAttr(found->context, python.memo_name) : NULL;
    found->memo = capsule ? clq_unwrap_memo(capsule) : NULL;
    Py_XDECREF(capsule);
    if (found->memo) found->entry = clq_memo_find(found->memo, &found->key, is_due);
    return found->memo != NULL;
}

static void end_lookup(lookup *found) {
    clq_entry_release(found->entry);
    clq_key_release(&found->key);
    Py_XDECREF(found->context);
}

/* Takes over the buffer. */
static PyObject *new_device_array(PyObject *form, clq_buffer *buffer, PyObject *context) {
    PyObject *capsule = clq_wrap_buffer(buffer);
    if (!capsule) return NULL;
    PyObject *fields =
        PyTuple_Pack(6, capsule, PyTuple_GetItem(form, 1), PyTuple_GetItem(form, 2),
                     PyTuple_GetItem(form, 3), PyTuple_GetItem(form, 4), PyTuple_GetItem(form, 5));
    PyObject *view =
        fields ? PyObject_CallFunctionObjArgs(python.new_tuple, python.view_type, fields, NULL)
               : NULL;
    Py_XDECREF(fields);
    PyObject *array = view ? PyType_GenericAlloc(python.array_type, 0) : NULL;
    if (array && (PyObject_SetAttr(array, python.view_name, view) < 0 ||
                  PyObject_SetAttr(array, python.context_name, context) < 0)) {
        Py_CLEAR(array);
    }
    Py_XDECREF(view);
    Py_DECREF(capsule);
    return array;
}

static PyObject *new_host_array(PyObject *form) {
    PyObject *shape = PyTuple_GetItem(form, 0);
    npy_intp sizes[CLQ_MAX_DIMS];
    for (Py_ssize_t axis = 0; axis < Py_SIZE(shape); axis++) {
        sizes[axis] = PyLong_AsSsize_t(PyTuple_GetItem(shape, axis));
    }
    PyObject *type = Py_NewRef(PyTuple_GetItem(form, 1));
    return PyArray_Empty((int)Py_SIZE(shape), sizes, (PyArray_Descr *)type, 0);
}

/* False, perhaps with no exception, unless they are aligned as well as the recorded ones were. */
static bool make_host_results(lookup *found, PyObject **results) {
    for (int i = 0; i < found->entry->result_count; i++) {
        results[i] = new_host_array(found->entry->forms[i]);
        if (!results[i]) return false;
        char *host = PyArray_BYTES((PyArrayObject *)results[i]);
        found->key.locations[found->key.array_count + i] = (clq_location){.host = host};
        if (clq_alignment_of(host) < found->entry->alignments[i]) {
            clq_memo_remove(found->memo, found->entry);
            return false;
        }
    }
    return true;
}

static bool bind_and_run(const lookup *found, PyObject *const *results, clq_buffer **made) {
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    const bool ok = clq_bind_and_run(found->entry->plan, found->key.locations, found->ticket.queue,
                                     found->ticket.event, made, &status);
    clq_leave_core(thread);
    if (clq_work_goes_on(&status)) {
        for (int i = 0; i < found->key.array_count; i++) clq_keep_for_device(found->key.owners[i]);
        for (int i = 0; i < CLQ_MAX_RESULTS; i++) clq_keep_for_device(results[i]);
    }
    return ok || clq_report(false, PyBytes_AsString(found->entry->label), &status);
}

static PyObject *repeated(lookup *found) {
    const clq_entry *entry = found->entry;
    clq_buffer *made[CLQ_MAX_RESULTS] = {NULL};
    PyObject *results[CLQ_MAX_RESULTS] = {NULL};
    if (entry->out_argument >= 0)
        return bind_and_run(found, results, made)
                   ? Py_NewRef(found->key.arguments[entry->out_argument])
                   : NULL;

    bool ok = (!entry->to_host || make_host_results(found, results)) &&
              bind_and_run(found, results, made);
    for (int i = 0; i < CLQ_MAX_RESULTS && made[i]; i++) {
        results[i] = new_device_array(entry->forms[i], made[i], found->context);
        ok = ok && results[i];
    }
    if (ok && !results[1]) return results[0];
    PyObject *pair = ok ? PyTuple_Pack(2, results[0], results[1]) : NULL;
    for (int i = 0; i < CLQ_MAX_RESULTS; i++) Py_XDECREF(results[i]);
    return ok || PyErr_Occurred() ? pair : Py_NewRef(Py_None);
}

static PyObject *repeat(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 3 && count != 4)
        return PyErr_Format(PyExc_TypeError, "repeat takes 3 or 4 arguments");
    lookup found;
    if (!clq_read_ticket(count == 4 ? args[3] : Py_None, &found.ticket)) return NULL;
    bool is_due = false;
    PyObject *result = NULL;
    if (look_up(&found, args, &is_due) && found.entry && found.entry->plan) {
        result = repeated(&found);
    } else if (!PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear();
        result = Py_NewRef(is_due ? Py_True : Py_None);
    }
    end_lookup(&found);
    return result;
}

static PyObject *admit(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *call[3];
    unsigned free_arguments;
    if (!PyArg_ParseTuple(args, "OOOI", &call[0], &call[1], &call[2], &free_arguments)) return NULL;
    lookup found;
    if (look_up(&found, call, NULL) && !found.entry)
        clq_memo_add(found.memo, &found.key, free_arguments);
    end_lookup(&found);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* Takes the one chance to record the entry's plan, if that is still open. The plan is to be bound
 * to the key's arrays, but for those that are matched by value, and to any new results. */
static bool claim(lookup *found, PyObject *const *given, const clq_context *context,
                  const clq_call *call, int out_argument, clq_locations *locations) {
    const bool is_open = look_up(found, given, NULL) && found->entry && !found->entry->claimed &&
                         clq_memo_context(found->memo) == context;
    PyErr_Clear();
    if (!is_open) return false;
    found->entry->claimed = true;
    found->entry->out_argument = out_argument;
    clq_key *key = &found->key;
    for (int i = 0; i < key->array_count; i++) {
        if (clq_is_matched_by_value(key, i, found->entry->free_arguments))
            key->locations[i].host = NULL;
    }
    *locations = (clq_locations){key->locations, key->array_count};
    for (int i = 0; i < CLQ_MAX_RESULTS && !clq_is_given(&call->out[0]); i++)
        key->locations[locations->count++] = (clq_location){.host = call->results[i].host};
    return true;
}

static bool describe_results(clq_entry *entry, const clq_call *call, const char *label) {
    entry->label = PyBytes_FromString(label);
    entry->result_count = call->result_count;
    entry->to_host = call->results[0].host != NULL;
    for (int i = 0; entry->label && i < call->result_count; i++) {
        clq_tensor result = call->placed[i].destination;
        result.buffer = NULL;
        entry->alignments[i] = clq_alignment_of(result.host);
        PyObject *view = clq_describe_tensor(&result);
        if (!view) return false;
        entry->forms[i] = entry->to_host ? Py_BuildValue("ON", PyTuple_GetItem(view, 2),
                                                         clq_numpy_type(result.dtype))
                                         : Py_NewRef(view);
        Py_DECREF(view);
        if (!entry->forms[i]) return false;
    }
    return entry->label != NULL;
}

/* Other threads have run meanwhile, so the entry must still be there and still match. */
static void keep(const lookup *before, PyObject *const *given, const clq_call *call,
                 const char *label, clq_unbound_plan *plan) {
    lookup after;
    const bool still = look_up(&after, given, NULL) && after.entry == before->entry;
    if (still && describe_results(after.entry, call, label)) {
        clq_memo_attach(after.memo, after.entry, plan);
    } else {
        clq_unbound_plan_destroy(plan);
    }
    PyErr_Clear();
    end_lookup(&after);
}

static PyObject *run_and_record(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given[3], *run_arguments, *results;
    int out_argument;
    clq_context *context;
    const char *label;
    clq_call call = {0};
    if (!PyArg_ParseTuple(args, "OOOiO!", &given[0], &given[1], &given[2], &out_argument,
                          &PyTuple_Type, &run_arguments) ||
        !clq_begin_run(run_arguments, &call, &context, &label, &results)) {
        return NULL;
    }
    lookup found;
    clq_locations locations;
    const bool records = claim(&found, given, context, &call, out_argument, &locations);

    clq_unbound_plan *plan = NULL;
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    bool ok;
    if (records && !clq_call_may_be_oversized(&call, context)) {
        clq_call_keep_constants(&call, &locations);
        ok = clq_call_prepare(&call, context, &status);
        plan = ok ? clq_call_unbind(&call, &locations) : NULL;
        ok = ok && clq_call_run(&call, NULL, NULL, &status);
    } else {
        ok = clq_call_run_once(&call, context, &status);
    }
    clq_leave_core(thread);
    if (plan && ok) keep(&found, given, &call, label, plan);
    if (records && !ok) {
        clq_unbound_plan_destroy(plan);
        clq_memo_remove(found.memo, found.entry);
    }
    end_lookup(&found);
    return clq_end_run(ok, run_arguments, label, &status, &call, results);
}

static PyObject *record(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given[3], *handle;
    int out_argument;
    const char *label;
    if (!PyArg_ParseTuple(args, "OOOiOs", &given[0], &given[1], &given[2], &out_argument, &handle,
                          &label)) {
        return NULL;
    }
    const clq_call *call = clq_unwrap_call(handle);
    if (!call) return NULL;
    lookup found;
    clq_locations locations;
    if (claim(&found, given, call->plan.context, call, out_argument, &locations)) {
        clq_unbound_plan *plan = clq_call_unbind(call, &locations);
        if (plan) keep(&found, given, call, label, plan);
    }
    end_lookup(&found);
    Py_RETURN_NONE;
}

static PyObject *start_repeats(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *array, *resident, *view, *current_context, *state_of;
    if (!PyArg_ParseTuple(args, "O!O!O!OO", &PyType_Type, &array, &PyType_Type, &resident,
                          &PyType_Type, &view, &current_context, &state_of)) {
        return NULL;
    }
    python.array_type = (PyTypeObject *)Py_NewRef(array);
    python.view_type = Py_NewRef(view);
    python.current_context = Py_NewRef(current_context);
    python.new_tuple = PyObject_GetAttrString((PyObject *)&PyTuple_Type, "__new__");
    const bool ok = python.new_tuple &&
                    (python.view_name = PyUnicode_InternFromString("_view")) != NULL &&
                    (python.context_name = PyUnicode_InternFromString("_context")) != NULL &&
                    (python.memo_name = PyUnicode_InternFromString("_memo")) != NULL &&
                    clq_keys_start(resident, view, state_of);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *create_memo(PyObject *Py_UNUSED(module), PyObject *capsule) {
    clq_context *context;
    return clq_unwrap_context(capsule, (void *)&context) ? clq_new_memo(context) : NULL;
}

static PyObject *clear_memo(PyObject *Py_UNUSED(module), PyObject *capsule) {
    clq_memo *memo = clq_unwrap_memo(capsule);
    if (memo) clq_memo_clear(memo);
    return memo ? Py_NewRef(Py_None) : NULL;
}

static PyObject *memo_size(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const clq_memo *memo = clq_unwrap_memo(capsule);
    return memo ? clq_describe_memo(memo) : NULL;
}

PyMethodDef clq_repeat_functions[] = {
    {"repeat", (PyCFunction)(void (*)(void))repeat, METH_FASTCALL, NULL},
    {"admit", admit, METH_VARARGS, NULL},
    {"run_and_record", run_and_record, METH_VARARGS, NULL},
    {"record", record, METH_VARARGS, NULL},
    {"start_repeats", start_repeats, METH_VARARGS, NULL},
    {"create_memo", create_memo, METH_O, NULL},
    {"clear_memo", clear_memo, METH_O, NULL},
    {"memo_size", memo_size, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
