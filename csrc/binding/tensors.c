/* Between descriptions and their Python forms: a NumPy array, or a View tuple. */
#include "binding/binding.h"

static clq_dtype added_dtype_of(const PyArray_Descr *descr) {
    PyObject *name = PyObject_GetAttrString((PyObject *)descr->typeobj, "__name__");
    const char *text = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
    const clq_dtype dtype = text ? clq_dtype_named(text) : CLQ_ABSENT;
    Py_XDECREF(name);
    PyErr_Clear();
    return clq_is_from_ml_dtypes(dtype) ? dtype : CLQ_ABSENT;
}

static clq_dtype dtype_of(PyArrayObject *array) {
    const PyArray_Descr *descr = PyArray_DESCR(array);
    if (descr->type_num >= NPY_USERDEF) return added_dtype_of(descr);
    for (int dtype = CLQ_BOOL; dtype < CLQ_DTYPE_COUNT; dtype++) {
        if (clq_dtypes[dtype].kind == descr->kind &&
            clq_dtypes[dtype].size == PyArray_ITEMSIZE(array)) {
            return (clq_dtype)dtype;
        }
    }
    return CLQ_ABSENT;
}

static bool read_array(PyArrayObject *array, const char *label, const char *name,
                       clq_tensor *tensor) {
    tensor->dtype = dtype_of(array);
    if (tensor->dtype == CLQ_ABSENT) {
        PyErr_Format(PyExc_TypeError, "%s: %s must hold plain integers or floats, not %S", label,
                     name, PyArray_DESCR(array));
        return false;
    }
    tensor->shape.ndim = PyArray_NDIM(array);
    for (int axis = 0; axis < tensor->shape.ndim; axis++) {
        tensor->shape.size[axis] = PyArray_DIM(array, axis);
        tensor->stride[axis] = PyArray_STRIDE(array, axis);
    }
    tensor->host = PyArray_BYTES(array);
    tensor->swapped = PyArray_ISBYTESWAPPED(array);
    return true;
}

static bool read_view(PyObject *view, const char *label, const char *name, clq_tensor *tensor) {
    PyObject *buffer, *shape, *strides;
    const char *dtype;
    long long offset;
    if (!PyArg_ParseTuple(view, "OsO!O!Li", &buffer, &dtype, &PyTuple_Type, &shape, &PyTuple_Type,
                          &strides, &offset, &tensor->packing)) {
        return false;
    }
    const Py_ssize_t ndim = PyTuple_Size(shape);
    tensor->dtype = clq_dtype_named(dtype);
    if (tensor->dtype == CLQ_ABSENT || ndim >= CLQ_MAX_DIMS || PyTuple_Size(strides) != ndim) {
        PyErr_SetString(PyExc_ValueError, "not a valid view");
        return false;
    }
    tensor->offset = offset;
    tensor->shape.ndim = (int)ndim;
    for (Py_ssize_t axis = 0; axis < ndim; axis++) {
        tensor->shape.size[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
        tensor->stride[axis] = PyLong_AsLongLong(PyTuple_GetItem(strides, axis));
    }
    if (buffer != Py_None && !PyCapsule_CheckExact(buffer)) {
        PyErr_Format(PyExc_TypeError,
                     "%s: %s is being traced by clq.capture, so it holds no data. Pass it only to "
                     "operators and layers, and write it only to arrays that the function makes",
                     label, name);
        return false;
    }
    if (buffer != Py_None) tensor->buffer = clq_unwrap_buffer(buffer);
    return !PyErr_Occurred();
}

bool clq_read_tensor(PyObject *object, const char *label, const char *name, clq_tensor *tensor) {
    if (PyArray_Check(object)) return read_array((PyArrayObject *)object, label, name, tensor);
    if (PyTuple_Check(object)) return read_view(object, label, name, tensor);
    PyErr_Format(PyExc_TypeError, "%s: %s must be an array", label, name);
    return false;
}

PyArray_Descr *clq_numpy_type(clq_dtype dtype) {
    if (clq_is_from_ml_dtypes(dtype)) { /* importing it teaches NumPy the name */
        PyObject *module = PyImport_ImportModule("ml_dtypes");
        if (!module) return NULL;
        Py_DECREF(module);
    }
    PyObject *name = PyUnicode_FromString(clq_dtypes[dtype].name);
    PyArray_Descr *descr = NULL;
    if (name) PyArray_DescrConverter(name, &descr);
    Py_XDECREF(name);
    return descr;
}

PyObject *clq_new_host_array(clq_tensor *tensor) {
    npy_intp sizes[CLQ_MAX_DIMS];
    for (int axis = 0; axis < tensor->shape.ndim; axis++) sizes[axis] = tensor->shape.size[axis];
    PyArray_Descr *descr = clq_numpy_type(tensor->dtype);
    PyObject *array = descr ? PyArray_Empty(tensor->shape.ndim, sizes, descr, 0) : NULL;
    if (array) tensor->host = PyArray_BYTES((PyArrayObject *)array);
    return array;
}

PyObject *clq_tuple_of(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (!value || PyTuple_SetItem(tuple, i, value) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *clq_describe_tensor(const clq_tensor *tensor) {
    PyObject *buffer =
        tensor->buffer ? clq_wrap_buffer(clq_buffer_retain(tensor->buffer)) : Py_NewRef(Py_None);
    return Py_BuildValue("NsNNLi", buffer, clq_dtypes[tensor->dtype].name,
                         clq_tuple_of(tensor->shape.size, tensor->shape.ndim),
                         clq_tuple_of(tensor->stride, tensor->shape.ndim),
                         (long long)tensor->offset, tensor->packing);
}
