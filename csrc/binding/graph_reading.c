/* Fills in a graph from its description in Python. */
#include "binding/binding.h"

#include "graph/assign.h"

static bool is_value(const clq_graph *graph, long value) {
    if (value >= CLQ_NO_VALUE && value <= graph->value_count) return true;
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "not a value of the graph");
    return false;
}

static bool read_value(const clq_graph *graph, PyObject *number, int *value) {
    const long read = PyLong_AsLong(number);
    *value = (int)read;
    return is_value(graph, read);
}

/* The part that is assigned to comes among the arguments. */
static bool read_assignment(clq_graph *graph, PyObject *arguments, clq_call *call) {
    clq_status status = {0};
    clq_tensor *part = clq_graph_allocate(graph, sizeof *part, &status);
    call->op = &clq_op_assign;
    if (!part) return clq_report(false, "assignment", &status);
    call->arguments.details = part;
    PyObject *view = PyMapping_GetItemString(arguments, "part");
    const bool ok = view && clq_read_tensor(view, "assignment", "part", part) &&
                    clq_read_arguments("assignment", arguments, call);
    Py_XDECREF(view);
    return ok;
}

static bool read_values(const clq_graph *graph, PyObject *reads, PyObject *writes, clq_node *node) {
    PyObject *name, *number;
    for (Py_ssize_t position = 0; PyDict_Next(reads, &position, &name, &number);) {
        for (int i = 0; i < CLQ_MAX_OPERANDS && node->op->operands[i].name; i++) {
            if (PyUnicode_CompareWithASCIIString(name, node->op->operands[i].name) == 0 &&
                !read_value(graph, number, &node->reads[i]))
                return false;
        }
    }
    for (int i = 0; i < CLQ_MAX_RESULTS && i < PyTuple_Size(writes); i++) {
        if (!read_value(graph, PyTuple_GetItem(writes, i), &node->writes[i])) return false;
    }
    return true;
}

static bool read_node(clq_graph *graph, PyObject *description) {
    const char *name, *label;
    PyObject *arguments, *reads, *writes;
    clq_call call = {0};
    clq_choice choice;
    if (!PyArg_ParseTuple(description, "ssO!O!O!(iiii)", &name, &label, &PyDict_Type, &arguments,
                          &PyDict_Type, &reads, &PyTuple_Type, &writes, &choice.rows,
                          &choice.columns, &choice.split_k, &choice.form) ||
        !(strcmp(name, clq_op_assign.name) == 0 ? read_assignment(graph, arguments, &call)
                                                : clq_read_call(name, label, arguments, &call))) {
        return false;
    }
    clq_node node = {call.op, label, call.arguments, .variant_name = call.variant_name,
                     .choice = choice};
    clq_status status = {0};
    return read_values(graph, reads, writes, &node) &&
           clq_report(clq_graph_insert(graph, graph->node_count, &node, &status), label, &status);
}

static bool read_outputs(clq_graph *graph, PyObject *outputs) {
    graph->outputs = calloc((size_t)PyTuple_Size(outputs) + 1, sizeof *graph->outputs);
    if (!graph->outputs) return PyErr_NoMemory() != NULL;
    for (; graph->output_count < PyTuple_Size(outputs); graph->output_count++) {
        clq_graph_output *output = &graph->outputs[graph->output_count];
        PyObject *view;
        if (!PyArg_ParseTuple(PyTuple_GetItem(outputs, graph->output_count), "iO", &output->value,
                              &view) ||
            !is_value(graph, output->value) ||
            !clq_read_tensor(view, "graph", "each output", &output->tensor)) {
            return false;
        }
    }
    return true;
}

bool clq_read_graph(PyObject *description, clq_graph *graph) {
    PyObject *sizes, *nodes, *outputs;
    if (!PyArg_ParseTuple(description, "O!iO!O!", &PyTuple_Type, &sizes, &graph->input_count,
                          &PyTuple_Type, &nodes, &PyTuple_Type, &outputs)) {
        return false;
    }
    for (Py_ssize_t i = 0; i < PyTuple_Size(sizes); i++) {
        const int64_t size = PyLong_AsLongLong(PyTuple_GetItem(sizes, i));
        clq_status status = {0};
        if (PyErr_Occurred() ||
            !clq_report(clq_graph_add_value(graph, clq_min(size, CLQ_TOO_LARGE), &status), "graph",
                        &status))
            return false;
    }
    for (Py_ssize_t i = 0; i < PyTuple_Size(nodes); i++) {
        if (!read_node(graph, PyTuple_GetItem(nodes, i))) return false;
    }
    return is_value(graph, graph->input_count) && read_outputs(graph, outputs);
}
