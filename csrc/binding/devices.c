/* Devices, contexts and memory. */
#include "binding/binding.h"

#include "runtime/cuda.h"
#include "runtime/cuda_launcher.h"
#include "runtime/direct.h"
#include "runtime/drivers.h"
#include "runtime/opencl_launcher.h"

enum { MAX_NAMED_DRIVERS = 64 };

/* A tuple of bytes, as a list that ends with NULL. */
static int read_paths(PyObject *tuple, void *place) {
    const char **paths = (const char **)place;
    const Py_ssize_t count = PyTuple_Size(tuple);
    if (count > MAX_NAMED_DRIVERS) {
        PyErr_Format(PyExc_ValueError, "%zd drivers are listed. Name at most %d in CLQUANT_DRIVERS",
                     count, MAX_NAMED_DRIVERS);
    }
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) {
        paths[i] = PyBytes_AsString(PyTuple_GetItem(tuple, i));
    }
    return !PyErr_Occurred();
}

static PyObject *describe_device(const clq_device *device) {
    clq_text features = {""};
    for (unsigned bit = 0; bit < CLQ_FEATURE_COUNT; bit++) {
        if (device->features >> bit & 1U) clq_text_append(&features, "%s ", clq_feature_names[bit]);
    }
    return Py_BuildValue("{sNsNsssNsssssLsz}", "name", PyUnicode_FromFormat("%s", device->name),
                         "vendor", PyUnicode_FromFormat("%s", device->vendor), "kind",
                         clq_device_kind_names[device->kind], "driver_version",
                         PyUnicode_FromFormat("%s", device->driver_version), "target",
                         device->target, "features", features.text, "rank", (long long)device->rank,
                         "lacks", device->lacks);
}

static PyObject *load_devices(PyObject *Py_UNUSED(module), PyObject *args) {
    int search_system;
    const char *drivers[MAX_NAMED_DRIVERS + 1] = {NULL};
    const char *spare_drivers[MAX_NAMED_DRIVERS + 1] = {NULL};
    if (!PyArg_ParseTuple(args, "pO&O&", &search_system, read_paths, drivers, read_paths,
                          spare_drivers)) {
        return NULL;
    }
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    const bool ok =
        clq_drivers_load(&(clq_driver_search){search_system, drivers, spare_drivers}, &status);
    clq_leave_core(thread);
    PyObject *devices = clq_report(ok, "devices", &status) ? PyList_New(clq_device_count()) : NULL;
    for (int i = 0; devices && i < clq_device_count(); i++) {
        PyObject *device = describe_device(clq_device_at(i));
        if (!device || PyList_SetItem(devices, i, device) < 0) Py_CLEAR(devices);
    }
    return devices;
}

const clq_device *clq_read_device(long index) {
    if (index >= 0 && index < clq_device_count()) return clq_device_at((int)index);
    if (!PyErr_Occurred()) PyErr_Format(PyExc_ValueError, "there is no device %ld", index);
    return NULL;
}

static PyObject *cuda_ordinal(PyObject *Py_UNUSED(module), PyObject *index) {
    const clq_device *device = clq_read_device(PyLong_AsLong(index));
    if (!device) return NULL;
    int ordinal = 0;
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    const bool ok = clq_drivers_usable(&status) && clq_cuda_find(device, &ordinal, &status);
    clq_leave_core(thread);
    return clq_report(ok, "the CUDA launcher", &status) ? PyLong_FromLong(ordinal) : NULL;
}

static PyObject *create_context(PyObject *Py_UNUSED(module), PyObject *args) {
    int index, direct_processors;
    const char *launcher, *cache_folder, *simulated;
    long long cache_limit;
    if (!PyArg_ParseTuple(args, "isiyLz", &index, &launcher, &direct_processors, &cache_folder,
                          &cache_limit, &simulated))
        return NULL;
    const clq_device_kind kind = simulated && strcmp(simulated, "cpu") == 0 ? CLQ_CPU : CLQ_GPU;
    const clq_device *device = clq_read_device(index);
    if (!device) return NULL;
    const bool by_cuda = strcmp(launcher, clq_cuda_launcher.name) == 0;
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    clq_context *context =
        clq_context_create(device, by_cuda ? &clq_cuda_launcher : &clq_opencl_launcher,
                           cache_folder, cache_limit, simulated ? &kind : NULL, &status);
    if (context && direct_processors && context->writes_in_place &&
        context->device.has_callable_kernels)
        clq_direct_begin(&context->link, context->queue.stream, direct_processors);
    clq_leave_core(thread);
    return clq_report(context != NULL, "Context", &status) ? clq_wrap_context(context) : NULL;
}

static PyObject *finish(PyObject *Py_UNUSED(module), PyObject *capsule) {
    clq_context *context;
    if (!clq_unwrap_context(capsule, (void *)&context)) return NULL;
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    const bool ok = clq_context_finish(context, &status);
    clq_leave_core(thread);
    return clq_report(ok, "finish", &status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *is_lost(PyObject *Py_UNUSED(module), PyObject *capsule) {
    clq_context *context;
    if (!clq_unwrap_context(capsule, (void *)&context)) return NULL;
    return PyBool_FromLong(context->lost);
}

static PyObject *program_count(PyObject *Py_UNUSED(module), PyObject *capsule) {
    clq_context *context;
    if (!clq_unwrap_context(capsule, (void *)&context)) return NULL;
    return PyLong_FromLong(clq_programs_count(context));
}

static PyObject *buffers_made(PyObject *Py_UNUSED(module), PyObject *capsule) {
    clq_context *context;
    if (!clq_unwrap_context(capsule, (void *)&context)) return NULL;
    return PyLong_FromLongLong(context->pool.last_serial);
}

static PyObject *direct_calls_made(PyObject *Py_UNUSED(module), PyObject *capsule) {
    clq_context *context;
    if (!clq_unwrap_context(capsule, (void *)&context)) return NULL;
    return PyLong_FromLongLong(context->link.direct.calls);
}

static PyObject *drain_pool(PyObject *Py_UNUSED(module), PyObject *capsule) {
    clq_context *context;
    if (!clq_unwrap_context(capsule, (void *)&context)) return NULL;
    clq_pool_drain(&context->pool);
    return PyLong_FromLongLong(context->pool.held);
}

static PyObject *swap_workspace_limit(PyObject *Py_UNUSED(module), PyObject *args) {
    clq_context *context;
    long long limit;
    if (!PyArg_ParseTuple(args, "O&L", clq_unwrap_context, &context, &limit)) return NULL;
    const int64_t before = context->workspace_limit;
    context->workspace_limit = clq_max(limit, 1);
    return PyLong_FromLongLong(before);
}

static PyObject *allocate(PyObject *Py_UNUSED(module), PyObject *args) {
    clq_context *context;
    long long size;
    int exactly = 0;
    if (!PyArg_ParseTuple(args, "O&L|p", clq_unwrap_context, &context, &size, &exactly))
        return NULL;
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    clq_buffer *buffer = NULL;
    if (clq_drivers_usable(&status))
        buffer =
            (exactly ? clq_buffer_allocate_exactly : clq_buffer_allocate)(context, size, &status);
    clq_leave_core(thread);
    return clq_report(buffer != NULL, "empty", &status) ? clq_wrap_buffer(buffer) : NULL;
}

static PyObject *buffer_size(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const clq_buffer *buffer = clq_unwrap_buffer(capsule);
    return buffer ? PyLong_FromLongLong(buffer->size) : NULL;
}

PyMethodDef clq_device_functions[] = {
    {"load_devices", load_devices, METH_VARARGS, NULL},
    {"cuda_ordinal", cuda_ordinal, METH_O, NULL},
    {"create_context", create_context, METH_VARARGS, NULL},
    {"finish", finish, METH_O, NULL},
    {"is_lost", is_lost, METH_O, NULL},
    {"program_count", program_count, METH_O, NULL},
    {"buffers_made", buffers_made, METH_O, NULL},
    {"direct_calls_made", direct_calls_made, METH_O, NULL},
    {"drain_pool", drain_pool, METH_O, NULL},
    {"swap_workspace_limit", swap_workspace_limit, METH_VARARGS, NULL},
    {"allocate", allocate, METH_VARARGS, NULL},
    {"buffer_size", buffer_size, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
