/* Graphs: build one, list what it has become, and run it. */
#include "binding/binding.h"

#include "base/arena.h"
#include "graph/build.h"
#include "graph/lower.h"

static const char EXECUTABLE[] = "clquant.executable", LABEL[] = "graph";

typedef struct {
    clq_executable core;
    int input_count, output_count;
    PyArray_Descr **types; /* of the outputs, from their first time on the host */
    clq_tensor ports[];    /* the inputs and the outputs, dense */
} executable;

static void destroy(executable *own) {
    PyThreadState *thread = clq_enter_core(NULL);
    clq_executable_release(&own->core);
    clq_leave_core(thread);
    for (int i = 0; own->types && i < own->output_count; i++) Py_XDECREF((PyObject *)own->types[i]);
    free((void *)own->types);
    free(own);
}

static void destroy_capsule(PyObject *capsule) {
    destroy(PyCapsule_GetPointer(capsule, EXECUTABLE));
}

static PyObject *new_executable(const clq_graph *graph, PyObject *inputs) {
    const size_t count = (size_t)graph->input_count + (size_t)graph->output_count;
    executable *own = calloc(1, sizeof *own + count * sizeof *own->ports);
    if (!own) return PyErr_NoMemory();
    own->input_count = graph->input_count;
    own->output_count = graph->output_count;
    own->types = (PyArray_Descr **)calloc(count + 1, sizeof *own->types);
    bool ok = own->types || PyErr_NoMemory();
    for (int i = 0; ok && i < graph->input_count; i++) {
        PyObject *view = PyTuple_GetItem(inputs, i);
        ok = view && clq_read_tensor(view, LABEL, "each input", &own->ports[i]);
    }
    for (int i = 0; i < graph->output_count; i++) {
        const clq_tensor *output = &graph->outputs[i].tensor;
        own->ports[graph->input_count + i] = clq_tensor_of(output->dtype, &output->shape);
    }
    PyObject *capsule = ok ? PyCapsule_New(own, EXECUTABLE, destroy_capsule) : NULL;
    if (!capsule) destroy(own);
    return capsule;
}

/* The caller frees the list, whose buffers last as long as the siblings. */
static bool gather_constants(PyObject *siblings, clq_constants *all) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(siblings); i++) {
        const executable *sibling = PyCapsule_GetPointer(PyTuple_GetItem(siblings, i), EXECUTABLE);
        if (!sibling) return false;
        const clq_constants *more = &sibling->core.constants;
        clq_constant *each =
            realloc(all->each, (size_t)(all->count + more->count + 1) * sizeof *each);
        if (!each) return PyErr_NoMemory() != NULL;
        all->each = each;
        for (int at = 0; at < more->count; at++) each[all->count++] = more->each[at];
    }
    return true;
}

static PyObject *build_graph(PyObject *Py_UNUSED(module), PyObject *args) {
    clq_context *context;
    PyObject *description, *inputs, *siblings;
    int fuses;
    clq_constants offered = {0};
    clq_graph graph = {0};
    PyObject *capsule =
        PyArg_ParseTuple(args, "O&O!O!pO!", clq_unwrap_context, &context, &PyTuple_Type,
                         &description, &PyTuple_Type, &inputs, &fuses, &PyTuple_Type, &siblings) &&
                gather_constants(siblings, &offered) && clq_read_graph(description, &graph)
            ? new_executable(&graph, inputs)
            : NULL;
    if (capsule) {
        executable *own = PyCapsule_GetPointer(capsule, EXECUTABLE);
        clq_status status = {0};
        PyThreadState *thread = clq_enter_core(&status);
        const bool ok = clq_graph_rewrite(&graph, context, fuses, &status) &&
                        clq_graph_lower(&graph, context, &offered, &own->core, &status);
        clq_leave_core(thread);
        if (!clq_report(ok, LABEL, &status)) Py_CLEAR(capsule);
    }
    free(offered.each);
    clq_graph_release(&graph);
    return capsule;
}

/* Takes over the item, which may be NULL. Clears the list on failure. */
static void add_item(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) < 0) Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *graph_labels(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *description;
    int fuses;
    clq_graph graph = {0};
    clq_status status = {0};
    const bool ok = PyArg_ParseTuple(args, "O!p", &PyTuple_Type, &description, &fuses) &&
                    clq_read_graph(description, &graph) &&
                    clq_report(clq_graph_rewrite(&graph, NULL, fuses, &status), LABEL, &status);
    PyObject *labels = ok ? PyList_New(0) : NULL;
    for (int i = 0; labels && i < graph.node_count; i++)
        add_item(&labels, PyUnicode_FromString(graph.nodes[i].label));
    clq_graph_release(&graph);
    return labels;
}

static PyObject *describe_graph(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const executable *own = PyCapsule_GetPointer(capsule, EXECUTABLE);
    PyObject *nodes = own ? PyList_New(0) : NULL;
    for (int i = 0; nodes && i < own->core.node_count; i++) {
        const clq_node_report *each = &own->core.nodes[i];
        add_item(&nodes, Py_BuildValue("sNssis", each->label,
                                       clq_tuple_of(each->shape.size, each->shape.ndim),
                                       clq_dtypes[each->dtype].name, each->variant,
                                       each->launch_count, each->members));
    }
    if (!nodes) return NULL;
    PyObject *launches = PyList_New(0);
    for (int i = 0; launches && i < own->core.launch_count; i++) {
        const clq_launch_report *each = &own->core.launches[i];
        add_item(&launches,
                 Py_BuildValue("ssLL", each->path, each->options, (long long)each->global_size,
                               (long long)each->local_size));
    }
    return Py_BuildValue("NNL", nodes, launches, (long long)own->core.arena_size);
}

/* Whether the array can be bound to the port as it is. It may also fail with an exception. */
static bool locate(const executable *own, int port, PyObject *array, clq_location *location) {
    const clq_tensor *wanted = &own->ports[port];
    const bool written = port >= own->input_count;
    clq_tensor given = {0};
    if (!(PyArray_CheckExact(array) || PyTuple_Check(array)) ||
        !clq_read_tensor(array, LABEL, "each array", &given) || given.dtype != wanted->dtype ||
        !clq_shape_equal(&given.shape, &wanted->shape) || given.swapped || given.packing ||
        !clq_is_dense(&given)) {
        return false;
    }
    *location = (clq_location){given.buffer, given.offset, given.host};
    if (given.host) return !written || PyArray_ISWRITEABLE((PyArrayObject *)array);
    return given.buffer && given.buffer->memory && given.buffer->context == own->core.context &&
           !(written && given.buffer->read_only) && clq_is_aligned(&given, own->core.alignment);
}

static clq_tensor bound_port(const executable *own, const clq_location *locations, int port) {
    clq_tensor tensor = own->ports[port];
    tensor.buffer = locations[port].buffer;
    tensor.offset = locations[port].offset;
    tensor.host = locations[port].host;
    return tensor;
}

/* The caller's outputs are written while the inputs are still read, and before any guard is. */
static bool may_write_in_place(const executable *own, const clq_location *locations) {
    for (int port = own->input_count; port < own->input_count + own->output_count; port++) {
        const clq_tensor output = bound_port(own, locations, port);
        for (int i = 0; i < own->input_count; i++) {
            const clq_tensor input = bound_port(own, locations, i);
            if (clq_may_overlap(&input, &output)) return false;
        }
    }
    return own->core.guard_count == 0;
}

static PyObject *new_host_result(executable *own, int index, clq_location *location) {
    const clq_tensor *port = &own->ports[own->input_count + index];
    if (!own->types[index]) own->types[index] = clq_numpy_type(port->dtype);
    if (!own->types[index]) return NULL;
    npy_intp sizes[CLQ_MAX_DIMS];
    for (int axis = 0; axis < port->shape.ndim; axis++) sizes[axis] = port->shape.size[axis];
    Py_INCREF((PyObject *)own->types[index]);
    PyObject *array = PyArray_Empty(port->shape.ndim, sizes, own->types[index], 0);
    if (array) location->host = PyArray_BYTES((PyArrayObject *)array);
    return array;
}

/* One run's memory, which is a single allocation that begins with the flags. */
typedef struct {
    char *flags;
    clq_location *locations;
    clq_buffer **made;
} run_memory;

static bool allocate_run(const executable *own, run_memory *run) {
    const size_t ports = (size_t)own->input_count + (size_t)own->output_count + 1;
    const size_t flags = (size_t)clq_round_up(4 * (int64_t)own->core.guard_count, 16);
    run->flags = calloc(1, flags + ports * (sizeof *run->locations + sizeof *run->made));
    if (!run->flags) return false;
    run->locations = (clq_location *)(run->flags + flags);
    run->made = (clq_buffer **)(run->locations + ports);
    run->locations[ports - 1].host = run->flags;
    return true;
}

/* Takes over the buffers that the run has made, and adds their views to the results if those are
 * not NULL. */
static void collect(const executable *own, clq_buffer **made, PyObject **results) {
    for (int i = 0; i < own->output_count; i++) {
        if (!made[i]) continue;
        clq_tensor result = own->ports[own->input_count + i];
        result.buffer = made[i];
        if (*results) add_item(results, clq_describe_tensor(&result));
        clq_buffer_release(made[i]);
    }
}

static PyObject *run_at(executable *own, run_memory *run, PyObject *arrays, bool to_host) {
    PyObject *results = PyList_New(0);
    for (int i = 0; results && to_host && i < own->output_count; i++)
        add_item(&results, new_host_result(own, i, &run->locations[own->input_count + i]));
    if (!results) return NULL;
    clq_status status = {0};
    PyThreadState *thread = clq_enter_core(&status);
    const bool ok = clq_executable_run(&own->core, run->locations, (const int32_t *)run->flags,
                                       run->made, &status);
    clq_leave_core(thread);
    const bool goes_on = clq_work_goes_on(&status);
    if (goes_on) {
        clq_keep_for_device(arrays);
        clq_keep_for_device(results);
    }
    if (!ok && !clq_report(false, LABEL, &status)) Py_CLEAR(results);
    collect(own, run->made, &results);
    if (goes_on) clq_keep_memory_for_device(&run->flags);
    return results;
}

static PyObject *run_graph(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    executable *own = count == 3 ? PyCapsule_GetPointer(args[0], EXECUTABLE) : NULL;
    if (!own || !PyTuple_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "run_graph takes an executable, a tuple and a place");
    const bool has_out = args[2] == Py_None;
    const int wanted = own->input_count + (has_out ? own->output_count : 0);
    run_memory run;
    if (!allocate_run(own, &run)) return PyErr_NoMemory();
    bool is_direct = PyTuple_Size(args[1]) == wanted;
    for (int i = 0; is_direct && i < wanted; i++)
        is_direct = locate(own, i, PyTuple_GetItem(args[1], i), &run.locations[i]);
    PyObject *results = NULL;
    if (is_direct && (!has_out || may_write_in_place(own, run.locations))) {
        results = run_at(own, &run, args[1], args[2] == Py_True);
    } else if (!PyErr_Occurred() || !PyErr_ExceptionMatches(PyExc_MemoryError)) {
        PyErr_Clear();
        results = Py_NewRef(Py_None);
    }
    free(run.flags);
    return results;
}

static PyObject *lay_out(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given;
    long long largest_bank;
    if (!PyArg_ParseTuple(args, "O!L", &PyList_Type, &given, &largest_bank)) return NULL;
    const int count = (int)PyList_Size(given);
    clq_block *blocks = calloc((size_t)count + 1, sizeof *blocks);
    bool ok = blocks || PyErr_NoMemory();
    for (int i = 0; blocks && ok && i < count; i++) {
        long long size = 0;
        int starts_bank = 0;
        ok = PyArg_ParseTuple(PyList_GetItem(given, i), "Liip", &size, &blocks[i].first,
                              &blocks[i].last, &starts_bank);
        blocks[i].size = size;
        blocks[i].starts_bank = starts_bank;
    }
    ok = ok && (clq_lay_out(blocks, count, largest_bank) >= 0 || PyErr_NoMemory());
    PyObject *places = ok ? PyList_New(0) : NULL;
    for (int i = 0; blocks && places && i < count; i++)
        add_item(&places, Py_BuildValue("iL", blocks[i].bank, (long long)blocks[i].offset));
    free(blocks);
    return places;
}

PyMethodDef clq_graph_functions[] = {
    {"build_graph", build_graph, METH_VARARGS, NULL},
    {"graph_labels", graph_labels, METH_VARARGS, NULL},
    {"describe_graph", describe_graph, METH_O, NULL},
    {"run_graph", (PyCFunction)(void (*)(void))run_graph, METH_FASTCALL, NULL},
    {"lay_out", lay_out, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
