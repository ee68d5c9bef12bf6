/* DLPack's capsules, to and from plain tuples. python/clquant/_runtime/_dlpack.py has the rules. */
#include "binding/binding.h"

#include "runtime/cuda_launcher.h"
#include "runtime/foreign_stream.h"
#include "runtime/sharing.h"

/* The protocol's records, in version 1 and in the form that came before it. */

typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_legacy {
    dl_tensor tensor;
    void *manager;
    void (*deleter)(struct dl_legacy *);
} dl_legacy;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_versioned *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

static const char LEGACY[] = "dltensor", VERSIONED[] = "dltensor_versioned";
static const char USED_LEGACY[] = "used_dltensor", USED_VERSIONED[] = "used_dltensor_versioned";

/* For any capsule that still has one of the first two names. Its deleter may run Python code. */
static void delete_unless_used(PyObject *capsule) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (PyCapsule_IsValid(capsule, LEGACY)) {
        dl_legacy *record = PyCapsule_GetPointer(capsule, LEGACY);
        if (record->deleter) record->deleter(record);
    } else if (PyCapsule_IsValid(capsule, VERSIONED)) {
        dl_versioned *record = PyCapsule_GetPointer(capsule, VERSIONED);
        if (record->deleter) record->deleter(record);
    }
    PyErr_Restore(type, value, traceback);
}

static PyObject *read_capsule(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (!is_versioned && !PyCapsule_IsValid(capsule, LEGACY)) {
        return PyErr_Format(
            PyExc_BufferError,
            "from_dlpack: __dlpack__ gave no DLPack capsule, or one that was used before");
    }
    const char *name = is_versioned ? VERSIONED : LEGACY;
    void *record = PyCapsule_GetPointer(capsule, name);
    if (!record) return NULL;
    const dl_versioned *versioned = is_versioned ? record : NULL;
    if (versioned && versioned->major != 1) {
        return PyErr_Format(
            PyExc_BufferError,
            "from_dlpack: the array is in version %u of DLPack, and not 1. Update clquant",
            versioned->major);
    }
    const dl_tensor *tensor = versioned ? &versioned->tensor : &((dl_legacy *)record)->tensor;
    PyObject *owner = PyCapsule_New(record, name, delete_unless_used);
    if (!owner) return NULL;
    PyCapsule_SetName(capsule, is_versioned ? USED_VERSIONED : USED_LEGACY);
    return Py_BuildValue(
        "NK(ii)(iii)NNK", owner, (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
        tensor->device_type, tensor->device_id, tensor->code, tensor->bits, tensor->lanes,
        clq_tuple_of(tensor->shape, tensor->ndim),
        tensor->strides ? clq_tuple_of(tensor->strides, tensor->ndim) : Py_NewRef(Py_None),
        (unsigned long long)(versioned ? versioned->flags : 0));
}

typedef struct {
    union {
        dl_legacy legacy;
        dl_versioned versioned;
    };
    PyObject *owner;
    int64_t shape[CLQ_MAX_DIMS], strides[CLQ_MAX_DIMS];
} exported;

/* Any thread may call it, even while the process ends. */
static void delete_exported(exported *record) {
    if (Py_IsInitialized()) {
        const PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(record->owner);
        PyGILState_Release(state);
    }
    free(record);
}

static void delete_legacy(dl_legacy *record) { delete_exported(record->manager); }
static void delete_versioned(dl_versioned *record) { delete_exported(record->manager); }

static bool read_numbers(PyObject *tuple, int count, int64_t *numbers) {
    for (int i = 0; i < count && !PyErr_Occurred(); i++) {
        PyObject *number = PyTuple_GetItem(tuple, i);
        numbers[i] = number ? PyLong_AsLongLong(number) : 0;
    }
    return !PyErr_Occurred();
}

static PyObject *make_capsule(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *owner, *shape, *strides;
    unsigned long long address, flags;
    int is_versioned;
    dl_tensor tensor = {0};
    if (!PyArg_ParseTuple(args, "(OK(ii)(bbH)O!O!K)p", &owner, &address, &tensor.device_type,
                          &tensor.device_id, &tensor.code, &tensor.bits, &tensor.lanes,
                          &PyTuple_Type, &shape, &PyTuple_Type, &strides, &flags, &is_versioned)) {
        return NULL;
    }
    exported *record = calloc(1, sizeof *record);
    if (!record) return PyErr_NoMemory();
    record->owner = Py_NewRef(owner);
    tensor.data = clq_memory_at(address);
    tensor.ndim = (int32_t)clq_min(PyTuple_Size(shape), CLQ_MAX_DIMS);
    tensor.shape = record->shape;
    tensor.strides = record->strides;
    if (is_versioned) {
        record->versioned = (dl_versioned){1, 0, record, delete_versioned, flags, tensor};
    } else {
        record->legacy = (dl_legacy){tensor, record, delete_legacy};
    }
    const bool ok = read_numbers(shape, tensor.ndim, record->shape) &&
                    read_numbers(strides, tensor.ndim, record->strides);
    PyObject *capsule =
        ok ? PyCapsule_New(record, is_versioned ? VERSIONED : LEGACY, delete_unless_used) : NULL;
    if (!capsule) delete_exported(record);
    return capsule;
}

static PyObject *adopt_address(PyObject *Py_UNUSED(module), PyObject *args) {
    clq_context *context;
    unsigned long long address;
    int read_only;
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "O&KpO", clq_unwrap_context, &context, &address, &read_only,
                          &owner))
        return NULL;
    clq_status status = {0};
    int64_t offset = 0;
    PyThreadState *thread = clq_enter_core(&status);
    clq_buffer *buffer = clq_buffer_at_address(context, address, read_only, &offset, &status);
    clq_leave_core(thread);
    if (!clq_report(buffer != NULL, "from_dlpack", &status)) return NULL;
    return Py_BuildValue("NL", clq_wrap_loan(buffer, owner), (long long)offset);
}

static PyObject *lend_buffer(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule;
    long long stream;
    if (!PyArg_ParseTuple(args, "OL", &capsule, &stream)) return NULL;
    clq_buffer *buffer = clq_unwrap_buffer(capsule);
    if (!buffer) return NULL;
    const clq_queue theirs = clq_foreign_queue(buffer->context, clq_stream_at((uint64_t)stream));
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    const bool ok =
        clq_buffer_share(buffer, &status) && (stream < 0 || clq_await_own_queue(&theirs, &status));
    clq_leave_core(thread);
    if (!clq_report(ok, "__dlpack__", &status)) return NULL;
    return Py_BuildValue("NN", PyLong_FromVoidPtr(buffer->memory),
                         PyBool_FromLong(buffer->read_only));
}

static PyObject *own_stream(PyObject *Py_UNUSED(module), PyObject *capsule) {
    clq_context *context;
    return clq_unwrap_context(capsule, (void *)&context) ? PyLong_FromVoidPtr(context->queue.stream)
                                                         : NULL;
}

PyMethodDef clq_dlpack_functions[] = {
    {"read_capsule", read_capsule, METH_O, NULL},
    {"make_capsule", make_capsule, METH_VARARGS, NULL},
    {"adopt_address", adopt_address, METH_VARARGS, NULL},
    {"lend_buffer", lend_buffer, METH_VARARGS, NULL},
    {"own_stream", own_stream, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
