#include "binding/binding.h"

static PyObject *device_error;
static PyObject *build_error;

static PyObject *add_type(PyObject *module, const char *name, const char *doc, PyObject *base) {
    PyObject *type = PyErr_NewExceptionWithDoc(name, doc, base, NULL);
    if (type && PyModule_AddObjectRef(module, strchr(name, '.') + 1, type) < 0) Py_CLEAR(type);
    return type;
}

#define EXAMPLE(lines) "\n\nExamples\n--------\n" lines

static const char DEVICE_ERROR[] =
    "A driver or a device failed." EXAMPLE(">>> issubclass(clq.BuildError, clq.DeviceError)\nTrue");
static const char BUILD_ERROR[] =
    "A kernel did not compile. `log` holds the compiler's output." EXAMPLE(
        ">>> try:\n...     sums = clq.row_sums(np.int8([1, 2]))\n"
        "... except clq.BuildError as error:\n...     print(error.log)");
static const char NO_DEVICE_ERROR[] = "No usable OpenCL device fits." EXAMPLE(
    ">>> try:\n...     context = clq.Context(\"gpu\")\n"
    "... except clq.NoDeviceError:\n...     context = clq.Context(\"cpu\")");

bool clq_add_error_types(PyObject *module) {
    device_error = add_type(module, "clquant.DeviceError", DEVICE_ERROR, PyExc_RuntimeError);
    if (!device_error) return false;
    build_error = add_type(module, "clquant.BuildError", BUILD_ERROR, device_error);
    return build_error && add_type(module, "clquant.NoDeviceError", NO_DEVICE_ERROR, device_error);
}

static void raise_build_error(const char *label, const clq_status *status) {
    const char *log = status->log ? status->log : "";
    PyObject *error = PyObject_CallFunction(
        build_error, "N", PyUnicode_FromFormat("%s: %s\n%s", label, status->message, log));
    if (!error) return;
    PyObject *log_text = PyUnicode_FromFormat("%s", log);
    if (log_text && PyObject_SetAttrString(error, "log", log_text) == 0) {
        PyErr_SetObject(build_error, error);
    }
    Py_XDECREF(log_text);
    Py_DECREF(error);
}

static PyObject *type_of(clq_code code) {
    switch (code) {
    case CLQ_TYPE_ERROR: return PyExc_TypeError;
    case CLQ_VALUE_ERROR: return PyExc_ValueError;
    case CLQ_OVERFLOW_ERROR: return PyExc_OverflowError;
    case CLQ_MEMORY_ERROR: return PyExc_MemoryError;
    default: return device_error;
    }
}

bool clq_report(bool ok, const char *label, clq_status *status) {
    if (status->code == CLQ_INTERRUPTED) { /* a signal's handler has raised */
        clq_status_clear(status);
        return false;
    }
    clq_drop_what_was_kept();
    if (status->warning[0] &&
        PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "clquant: %s", status->warning) < 0) {
        ok = false;
    } else if (!ok && status->code == CLQ_BUILD_ERROR) {
        raise_build_error(label, status);
    } else if (!ok) {
        PyErr_Format(type_of(status->code), "%s: %s", label, status->message);
    }
    clq_status_clear(status);
    return ok;
}
