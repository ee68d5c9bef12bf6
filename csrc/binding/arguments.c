/* Fills in a call from a dict, by the names in its operator's description. None means absent. */
#include "binding/binding.h"

#include "ops/operators.h"

const clq_operator *clq_find_operator(const char *name) {
    const clq_operator *op = clq_operator_named(name);
    if (!op) PyErr_Format(PyExc_ValueError, "there is no operator named '%s'", name);
    return op;
}

/* PyDict_GetItemString would read an argument as absent if memory ran out. */
static PyObject *given(PyObject *arguments, const char *name) {
    PyObject *key = PyErr_Occurred() ? NULL : PyUnicode_FromString(name);
    PyObject *value = key ? PyDict_GetItemWithError(arguments, key) : NULL;
    Py_XDECREF(key);
    return value == Py_None ? NULL : value;
}

static bool is_word(PyObject *value, const char *word) {
    return PyUnicode_Check(value) && PyUnicode_CompareWithASCIIString(value, word) == 0;
}

static bool read_integer(PyObject *value, const char *label, const char *name, int64_t *integer) {
    if (!PyIndex_Check(value)) {
        PyErr_Format(PyExc_TypeError, "%s: %s must be an integer, not %R", label, name, value);
        return false;
    }
    int overflow;
    *integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow) PyErr_Format(PyExc_ValueError, "%s: %s is out of range: %R", label, name, value);
    return !PyErr_Occurred();
}

static bool read_word(PyObject *value, const char *label, const clq_option_spec *spec,
                      int64_t *index) {
    int count = 0;
    for (; spec->words[count]; count++) {
        *index = count;
        if (is_word(value, spec->words[count])) return true;
    }
    clq_text choices = {""};
    for (int i = 0; i < count; i++) clq_text_list(&choices, spec->words[i], i, count);
    PyErr_Format(PyExc_ValueError, "%s: %s must be %s, not %R", label, spec->name, choices.text,
                 value);
    return false;
}

static bool read_dtype(PyObject *value, const char *label, const clq_option_spec *spec,
                       int64_t *dtype) {
    for (*dtype = CLQ_BOOL; *dtype < CLQ_DTYPE_COUNT; ++*dtype) {
        if (spec->types & CLQ_ONLY(*dtype) && is_word(value, clq_dtypes[*dtype].name)) return true;
    }
    PyErr_Format(PyExc_TypeError, "%s: %s must be %s, not %S", label, spec->name,
                 clq_dtype_set_text(spec->types).text, value);
    return false;
}

static bool read_option(PyObject *value, const char *label, const clq_option_spec *spec,
                        clq_option *option) {
    option->given = true;
    if (spec->kind == CLQ_INTEGER) return read_integer(value, label, spec->name, &option->integer);
    if (spec->kind == CLQ_WORD) return read_word(value, label, spec, &option->integer);
    if (spec->kind == CLQ_DTYPE) return read_dtype(value, label, spec, &option->integer);
    option->floating = PyFloat_AsDouble(value);
    return !PyErr_Occurred();
}

bool clq_read_variant(PyObject *value, const char *label, const char **name) {
    *name = NULL;
    if (!value || value == Py_None) return true;
    if (PyUnicode_Check(value)) return PyArg_Parse(value, "s", name);
    PyErr_Format(PyExc_TypeError, "%s: variant must be a name from clq.variants, not %R", label,
                 value);
    return false;
}

bool clq_read_call(const char *name, const char *label, PyObject *arguments, clq_call *call) {
    call->op = clq_find_operator(name);
    return call->op && clq_read_arguments(label, arguments, call);
}

bool clq_read_arguments(const char *label, PyObject *arguments, clq_call *call) {
    for (int i = 0; i < CLQ_MAX_OPERANDS && call->op->operands[i].name; i++) {
        const char *operand = call->op->operands[i].name;
        PyObject *value = given(arguments, operand);
        if (value && !clq_read_tensor(value, label, operand, &call->arguments.operands[i]))
            return false;
    }
    for (int i = 0; i < CLQ_MAX_OPTIONS && call->op->options[i].name; i++) {
        const clq_option_spec *spec = &call->op->options[i];
        PyObject *value = given(arguments, spec->name);
        if (value && !read_option(value, label, spec, &call->arguments.options[i])) return false;
    }
    static const char *const places[CLQ_MAX_RESULTS] = {"out", "second_out"};
    for (int i = 0; i < CLQ_MAX_RESULTS; i++) {
        PyObject *out = given(arguments, places[i]);
        if (!out) break;
        if (!clq_read_tensor(out, label, places[i], &call->out[i])) return false;
    }
    return clq_read_variant(given(arguments, "variant"), label, &call->variant_name) &&
           !PyErr_Occurred();
}
