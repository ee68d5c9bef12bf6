/* The table of elements, for Python's description of a format. */
#include "binding/binding.h"

#include "base/format.h"

static PyObject *elements(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    static const char *const kinds[] = {"integer", "float", "table"};
    static const char *const specials[] = {"none", "top_nan", "ieee", "zero_nan", "unsigned"};
    PyObject *rows = PyList_New(0);
    for (int i = 0; rows && i < CLQ_ELEMENT_COUNT; i++) {
        const clq_element *element = &clq_elements[i];
        PyObject *row = Py_BuildValue(
            "{sssssssisisisisisissss}", "name", element->name, "kind", kinds[element->kind],
            "dtype", clq_dtypes[element->dtype].name, "bits", element->bits, "low", element->low,
            "high", element->high, "exponent_bits", element->exponent_bits, "mantissa_bits",
            element->mantissa_bits, "bias", element->bias, "specials", specials[element->specials],
            "held_as", clq_elements[element->held_as].name);
        if (!row || PyList_Append(rows, row) < 0) Py_CLEAR(rows);
        Py_XDECREF(row);
    }
    return rows;
}

PyMethodDef clq_format_functions[] = {
    {"elements", elements, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
