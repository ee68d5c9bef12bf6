#include "binding/key.h"

/* Each value opens with a word that holds one of these, so no two values give the same words. */
typedef enum { INTEGER, FLOATING, TEXT, TUPLE, LIST, DICT, SAME, OBJECT, BUFFER, HOST, NUMPY } tag;
enum { TAG_BITS = 4, MAX_DEPTH = 8 };

static PyTypeObject *resident, *view_record;
static PyObject *find_state;
static PyObject *states; /* its answers. This keeps the types, whose addresses are in keys, alive */

bool clq_keys_start(PyObject *resident_type, PyObject *view_type, PyObject *state_of) {
    resident = (PyTypeObject *)Py_NewRef(resident_type);
    view_record = (PyTypeObject *)Py_NewRef(view_type);
    find_state = Py_NewRef(state_of);
    if (!states) states = PyDict_New();
    return states != NULL;
}

static PyObject *state_name(PyObject *type) {
    PyObject *name = PyDict_GetItem(states, type);
    if (name) return name;
    name = PyObject_CallFunctionObjArgs(find_state, type, NULL);
    PyObject *kept = name && PyDict_SetItem(states, type, name) == 0 ? name : NULL;
    Py_XDECREF(name);
    return kept;
}

static inline bool put(clq_key *key, uint64_t word) {
    if (key->length == CLQ_KEY_WORDS) return false;
    key->words[key->length++] = word;
    key->hash = clq_mixed(key->hash, word);
    return true;
}

static inline bool put_tagged(clq_key *key, tag kind, uint64_t value) {
    return put(key, value << TAG_BITS | kind);
}

static bool put_bytes(clq_key *key, const char *bytes, size_t size) {
    for (size_t first = 0; first < size; first += 8) {
        uint64_t word = 0;
        for (size_t i = first; i < size && i < first + 8; i++)
            word = word << 8U | (uint8_t)bytes[i];
        if (!put(key, word)) return false;
    }
    return true;
}

static inline bool put_integer(clq_key *key, PyObject *value) {
    const long long limit = 1LL << (63 - TAG_BITS);
    int overflow;
    const long long integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow && -limit <= integer && integer < limit &&
           put_tagged(key, INTEGER, (uint64_t)integer);
}

static bool put_float(clq_key *key, double number) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return put_tagged(key, FLOATING, 0) && put(key, bits);
}

static bool put_text(clq_key *key, PyObject *value) {
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(value, &size);
    return text && put_tagged(key, TEXT, (uint64_t)size) && put_bytes(key, text, (size_t)size);
}

/* A plan can be bound anywhere in a buffer, but it knows how arrays that share one lie in it. */
static bool put_location(clq_key *key, PyObject *capsule, PyObject *offset) {
    if (!PyCapsule_CheckExact(capsule)) return false; /* a traced array */
    const clq_location location = {clq_unwrap_buffer(capsule), PyLong_AsLongLong(offset), NULL};
    if (!location.buffer || !location.buffer->memory || location.offset < 0 ||
        key->array_count == CLQ_KEY_ARRAYS)
        return false;
    key->owners[key->array_count] = Py_NewRef(capsule);
    key->locations[key->array_count++] = location;
    uint64_t sharer = 0;
    while (key->locations[sharer].buffer != location.buffer) sharer++;
    const uint64_t remainder = (uint64_t)location.offset % CLQ_PLANNED_ALIGNMENT;
    const uint64_t alignment = clq_alignment_of(location.buffer->borrowed);
    const uint64_t access = location.buffer->read_only;
    return put_tagged(key, BUFFER, access << 24U | sharer << 16U | remainder << 8U | alignment) &&
           put(key, (uint64_t)(location.offset - key->locations[sharer].offset)) &&
           put(key, (uintptr_t)location.buffer->context);
}

static bool is_float_type(int number) { return number <= NPY_DOUBLE || number == NPY_HALF; }

static bool put_numpy_type(clq_key *key, const PyArray_Descr *type, bool of_scalar) {
    const bool is_added = type->type_num >= NPY_USERDEF && type->type_num < NPY_VSTRING;
    const uint64_t form = (uint64_t)(uint8_t)type->byteorder << 1U | of_scalar;
    return type->type_num >= 0 && (is_float_type(type->type_num) || (is_added && !of_scalar)) &&
           put_tagged(key, NUMPY, (uint64_t)type->type_num << 16U | form);
}

static bool put_numpy_scalar(clq_key *key, PyObject *value) {
    PyArray_Descr *type = PyArray_DescrFromScalar(value);
    const bool ok = type && put_numpy_type(key, type, true);
    Py_XDECREF((PyObject *)type);
    uint64_t bits = 0;
    if (ok) PyArray_ScalarAsCtype(value, &bits);
    return ok && put(key, bits);
}

/* Host arrays that overlap have no key, and nor have empty ones, whose address means nothing. */
static bool put_host_array(clq_key *key, PyArrayObject *array, int argument) {
    char *host = PyArray_BYTES(array);
    const int ndim = PyArray_NDIM(array);
    const uint64_t form = clq_alignment_of(host) << 1U | (PyArray_ISWRITEABLE(array) != 0);
    bool ok = key->array_count < CLQ_KEY_ARRAYS &&
              put_tagged(key, HOST, form << 8U | (uint64_t)ndim) &&
              put_numpy_type(key, PyArray_DESCR(array), false);
    clq_extent extent = {host, host + PyArray_ITEMSIZE(array), PyArray_ISONESEGMENT(array),
                         argument};
    for (int axis = 0; ok && axis < ndim; axis++) {
        const npy_intp size = PyArray_DIM(array, axis), stride = PyArray_STRIDE(array, axis);
        ok = size > 0 && put(key, (uint64_t)size) && put(key, (uint64_t)stride);
        if (ok) *(stride < 0 ? &extent.low : &extent.high) += (size - 1) * stride;
    }
    for (int i = 0; ok && i < key->array_count; i++) {
        const clq_extent *other = &key->extents[i];
        if (!key->locations[i].host || (argument < 0 && other->argument < 0)) continue;
        ok = (uintptr_t)other->high <= (uintptr_t)extent.low ||
             (uintptr_t)extent.high <= (uintptr_t)other->low;
    }
    if (!ok) return false;
    key->owners[key->array_count] = Py_NewRef((PyObject *)array);
    key->extents[key->array_count] = extent;
    key->locations[key->array_count++] = (clq_location){.host = host};
    return true;
}

// NOLINTBEGIN(misc-no-recursion): MAX_DEPTH bounds it
static bool put_value(clq_key *key, PyObject *value, int depth);

static inline bool put_inner(clq_key *key, PyObject *value, int depth) {
    if (PyLong_CheckExact(value)) return put_integer(key, value);
    Py_INCREF(value);
    const bool ok = put_value(key, value, depth + 1);
    Py_DECREF(value);
    return ok;
}

static bool put_items(clq_key *key, PyObject *items, tag kind, int depth) {
    const Py_ssize_t count = Py_SIZE(items);
    bool ok = put_tagged(key, kind, (uint64_t)count);
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        PyObject *item = kind == TUPLE ? PyTuple_GetItem(items, i) : PyList_GetItem(items, i);
        ok = item && put_inner(key, item, depth);
    }
    return ok;
}

static bool put_view(clq_key *key, PyObject *view, int depth) {
    if (PyTuple_GetItem(view, CLQ_VIEW_BUFFER) == Py_None)
        return put_items(key, view, TUPLE, depth);
    bool ok = put_location(key, PyTuple_GetItem(view, CLQ_VIEW_BUFFER),
                           PyTuple_GetItem(view, CLQ_VIEW_OFFSET));
    for (int field = CLQ_VIEW_BUFFER + 1; ok && field < CLQ_VIEW_FIELDS; field++)
        ok = field == CLQ_VIEW_OFFSET || put_inner(key, PyTuple_GetItem(view, field), depth);
    return ok;
}

static bool put_dict(clq_key *key, PyObject *dict, int depth) {
    PyObject *name, *value;
    Py_ssize_t position = 0;
    bool ok = put_tagged(key, DICT, (uint64_t)PyDict_Size(dict));
    while (ok && PyDict_Next(dict, &position, &name, &value)) {
        ok = (PyUnicode_CheckExact(name) ? put_text(key, name)
                                         : PyBool_Check(name) && put_value(key, name, depth)) &&
             put_inner(key, value, depth);
    }
    return ok;
}

static bool put_object(clq_key *key, PyObject *value, PyObject *name, int depth) {
    PyTypeObject *type = Py_TYPE(value);
    if (!key->resident && PyType_IsSubtype(type, resident)) key->resident = Py_NewRef(value);
    PyObject *state = PyObject_GetAttr(value, name);
    const bool ok =
        state && put_tagged(key, OBJECT, (uintptr_t)type) && put_value(key, state, depth + 1);
    Py_XDECREF(state);
    return ok;
}

static bool put_value(clq_key *key, PyObject *value, int depth) {
    if (value == Py_None || PyBool_Check(value)) return put_tagged(key, SAME, (uintptr_t)value);
    if (PyUnicode_CheckExact(value)) return put_text(key, value);
    if (PyLong_CheckExact(value)) return put_integer(key, value);
    if (PyFloat_CheckExact(value)) return put_float(key, PyFloat_AsDouble(value));
    if (PyArray_CheckExact(value))
        return put_host_array(key, (PyArrayObject *)value, depth ? -1 : key->argument_count - 1);
    if (depth == MAX_DEPTH) return false;
    if (Py_IS_TYPE(value, view_record)) return put_view(key, value, depth);
    if (PyTuple_CheckExact(value)) return put_items(key, value, TUPLE, depth);
    if (PyList_CheckExact(value)) return put_items(key, value, LIST, depth);
    if (PyDict_CheckExact(value)) return put_dict(key, value, depth);
    PyObject *name = state_name((PyObject *)Py_TYPE(value));
    if (name != Py_None) return name && put_object(key, value, name, depth);
    if (PyType_Check(value)) return state_name(value) && put_tagged(key, SAME, (uintptr_t)value);
    if (PyArray_DescrCheck(value)) return put_numpy_type(key, (PyArray_Descr *)value, false);
    return PyArray_IsScalar(value, Generic) && put_numpy_scalar(key, value);
}
// NOLINTEND(misc-no-recursion)

static bool put_argument(clq_key *key, PyObject *value) {
    if (key->argument_count == CLQ_KEY_ARGUMENTS) return false;
    key->arguments[key->argument_count++] = value;
    return put_value(key, value, 0);
}

bool clq_key_read(clq_key *key, PyObject *function, PyObject *args, PyObject *kwargs) {
    key->hash = 0;
    key->length = key->array_count = key->argument_count = 0;
    key->resident = NULL;
    const Py_ssize_t count = PyTuple_Size(args);
    bool ok = count >= 0 && put(key, (uintptr_t)function) && put(key, (uint64_t)count);
    for (Py_ssize_t i = 0; ok && i < count; i++) ok = put_argument(key, PyTuple_GetItem(args, i));
    PyObject *name, *value;
    Py_ssize_t position = 0;
    while (ok && PyDict_Next(kwargs, &position, &name, &value)) {
        ok = put_text(key, name) && put_argument(key, value);
    }
    return ok;
}

void clq_key_release(clq_key *key) {
    for (int i = 0; i < key->array_count; i++) Py_DECREF(key->owners[i]);
    Py_XDECREF(key->resident);
}
