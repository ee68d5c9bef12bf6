/* What the `clquant` command reports of the core. Nothing here calls a driver. */
#include "binding/binding.h"

#include "plan/variant.h"
#include "runtime/journal.h"
#include "runtime/sources.h"

static PyObject *open_journal(PyObject *Py_UNUSED(module), PyObject *bytes) {
    const char *path = PyBytes_AsString(bytes);
    if (!path) return NULL;
    return clq_journal_open(path) ? Py_NewRef(Py_None)
                                  : PyErr_SetFromErrnoWithFilename(PyExc_OSError, path);
}

static PyObject *kernel_sources(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *sources = PyDict_New();
    for (const clq_source *source = clq_sources; sources && source->path; source++) {
        PyObject *text = PyUnicode_FromString(source->text);
        if (!text || PyDict_SetItemString(sources, source->path, text) < 0) Py_CLEAR(sources);
        Py_XDECREF(text);
    }
    return sources;
}

static PyObject *device_limits(PyObject *Py_UNUSED(module), PyObject *args) {
    int index;
    if (!PyArg_ParseTuple(args, "i", &index)) return NULL;
    const clq_device *device = clq_read_device(index);
    if (!device) return NULL;
    return Py_BuildValue(
        "{sNsisisLsL}", "platform_version", PyUnicode_FromFormat("%s", device->platform_version),
        "compute_units", device->compute_units, "largest_work_group", device->max_group_size,
        "memory", (long long)device->memory, "largest_buffer", (long long)device->max_buffer);
}

static PyObject *offered_variants(PyObject *Py_UNUSED(module), PyObject *args) {
    clq_context *context;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", clq_unwrap_context, &context, &name)) return NULL;
    const clq_operator *op = clq_find_operator(name);
    PyObject *names = op ? PyList_New(0) : NULL;
    for (int i = 0; names && i < op->variants->count; i++) {
        const clq_variant *variant = clq_variant_ranked(context, op->variants, i);
        if (!clq_variant_is_offered(context, variant)) continue;
        PyObject *word = PyUnicode_FromString(variant->name);
        if (!word || PyList_Append(names, word) < 0) Py_CLEAR(names);
        Py_XDECREF(word);
    }
    return names;
}

PyMethodDef clq_diagnosis_functions[] = {
    {"open_journal", open_journal, METH_O, NULL},
    {"kernel_sources", kernel_sources, METH_NOARGS, NULL},
    {"device_limits", device_limits, METH_VARARGS, NULL},
    {"offered_variants", offered_variants, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
