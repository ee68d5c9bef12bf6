/* OpenCL's own handles, as integers, for other libraries. */
#include "binding/binding.h"

#include "runtime/direct.h"
#include "runtime/drivers.h"
#include "runtime/sharing.h"

static PyObject *opencl_handles(PyObject *Py_UNUSED(module), PyObject *capsule) {
    clq_context *context;
    clq_status status = {0};
    if (!clq_unwrap_context(capsule, (void *)&context) ||
        !clq_report(clq_drivers_usable(&status), "PyOpenCL", &status)) {
        return NULL;
    }
    clq_direct_end(&context->link);
    return Py_BuildValue("NNNNN", PyLong_FromVoidPtr(context->device.platform),
                         PyLong_FromVoidPtr(context->link.opencl),
                         PyLong_FromVoidPtr(context->queue.stream),
                         PyBool_FromLong(clq_suits_any_loader(context)),
                         PyBool_FromLong(clq_predates_loader(context)));
}

static PyObject *share_buffer(PyObject *Py_UNUSED(module), PyObject *capsule) {
    clq_buffer *buffer = clq_unwrap_buffer(capsule);
    if (!buffer) return NULL;
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    const bool ok = clq_buffer_share(buffer, &status);
    clq_leave_core(thread);
    return clq_report(ok, "to_pyopencl", &status) ? PyLong_FromVoidPtr(buffer->memory) : NULL;
}

static PyObject *adopt_buffer(PyObject *Py_UNUSED(module), PyObject *args) {
    clq_context *context;
    PyObject *handle, *owner;
    if (!PyArg_ParseTuple(args, "O&OO", clq_unwrap_context, &context, &handle, &owner)) return NULL;
    cl_mem memory = PyLong_AsVoidPtr(handle);
    if (PyErr_Occurred()) return NULL;
    clq_status status = {0};
    int64_t offset = 0;
    PyThreadState *thread = clq_enter_core(&status);
    clq_buffer *buffer = clq_buffer_adopt(context, memory, &offset, &status);
    clq_leave_core(thread);
    if (!clq_report(buffer != NULL, "from_pyopencl", &status)) return NULL;
    PyObject *capsule = owner == Py_None ? clq_wrap_buffer(buffer) : clq_wrap_loan(buffer, owner);
    return Py_BuildValue("NL", capsule, (long long)offset);
}

PyMethodDef clq_sharing_functions[] = {
    {"opencl_handles", opencl_handles, METH_O, NULL},
    {"share_buffer", share_buffer, METH_O, NULL},
    {"adopt_buffer", adopt_buffer, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
