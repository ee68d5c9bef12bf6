/* What the `clquant` command reports of the core. Nothing here calls a driver. */
#include "binding/binding.h"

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

PyMethodDef clq_diagnosis_functions[] = {
    {"open_journal", open_journal, METH_O, NULL},
    {"kernel_sources", kernel_sources, METH_NOARGS, NULL},
    {"device_limits", device_limits, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
