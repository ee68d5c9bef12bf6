/* The only part of the core that knows Python and NumPy. python/clquant/_core.pyi is its contract.
 */
#ifndef CLQ_BINDING_BINDING_H
#define CLQ_BINDING_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL clq_numpy_api
#ifndef CLQ_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "graph/graph.h"
#include "plan/call.h"

/* Functions that return false or NULL have set a Python exception. */

/* errors.c */
bool clq_add_error_types(PyObject *module);
/* Gives the status's warning, raises its error unless `ok`, and clears it. */
bool clq_report(bool ok, const char *label, clq_status *status);

/* threads.c. The core runs between these two, without the GIL. If there is a status, a signal
 * handler that raises ends the main thread's long waits. */
PyThreadState *clq_enter_core(clq_status *status);
void clq_leave_core(PyThreadState *thread);
void clq_set_main_thread(unsigned long identity);
bool clq_any_thread_is_in_core(void);
/* Keeps an object alive, if it is not NULL, until the work of interrupted calls is over. Once a
 * context has been lost, that is for good. */
void clq_keep_for_device(PyObject *object);
void clq_keep_memory_for_device(char **allocated); /* which it takes over, and sets to NULL */
void clq_drop_what_was_kept(void);

/* handles.c: capsules that own one reference, which the `wrap` functions take over. */
PyObject *clq_wrap_context(clq_context *context);
PyObject *clq_wrap_buffer(clq_buffer *buffer);
/* Keeps the memory's owner alive too, until the capsule has gone and the device has finished. */
PyObject *clq_wrap_loan(clq_buffer *buffer, PyObject *owner);
PyObject *clq_wrap_call(clq_call *allocated);
PyObject *clq_wrap_queue(clq_queue *queue);
PyObject *clq_wrap_event(clq_event *allocated);
int clq_unwrap_context(PyObject *capsule, void *context); /* for "O&" */
clq_buffer *clq_unwrap_buffer(PyObject *capsule);
clq_call *clq_unwrap_call(PyObject *capsule);
clq_queue *clq_unwrap_queue(PyObject *capsule);
clq_event *clq_unwrap_event(PyObject *capsule);

/* devices.c */
const clq_device *clq_read_device(long index);

/* arguments.c. The call borrows from `arguments`, a dict, which must outlive its use. */
const clq_operator *clq_find_operator(const char *name);
bool clq_read_variant(PyObject *value, const char *label, const char **name);
bool clq_read_call(const char *name, const char *label, PyObject *arguments, clq_call *call);
bool clq_read_arguments(const char *label, PyObject *arguments, clq_call *call); /* for its `op` */

/* tensors.c */
enum {
    CLQ_VIEW_BUFFER,
    CLQ_VIEW_DTYPE,
    CLQ_VIEW_SHAPE,
    CLQ_VIEW_STRIDES,
    CLQ_VIEW_OFFSET,
    CLQ_VIEW_PACKING,
    CLQ_VIEW_FIELDS
};
bool clq_read_tensor(PyObject *object, const char *label, const char *name, clq_tensor *tensor);
PyObject *clq_tuple_of(const int64_t *values, int count);
PyArray_Descr *clq_numpy_type(clq_dtype dtype);
PyObject *clq_new_host_array(clq_tensor *tensor); /* points the tensor at it */
PyObject *clq_describe_tensor(const clq_tensor *tensor);

/* graph_reading.c. The graph borrows from `description`, which is as `GraphData` in _core.pyi. */
bool clq_read_graph(PyObject *description, clq_graph *graph);

/* queues.c. Reads None, for the context's own queue, or a further queue and an event to fill in. */
typedef struct {
    clq_queue *queue;
    clq_event *event;
} clq_ticket;
bool clq_read_ticket(PyObject *object, clq_ticket *ticket);

/* calls.c */
bool clq_read_and_check(const char *name, const char *label, PyObject *arguments, clq_call *call);
PyObject *clq_device_results(clq_call *call);
void clq_count_run(void); /* that is about to be planned */
/* Reads `run`'s arguments, checks the call, and gives it new host arrays if it needs any. `results`
 * is then their list, an empty one if there is an `out`, or NULL if they are to be on the device.
 */
bool clq_begin_run(PyObject *args, clq_call *call, clq_context **context, const char **label,
                   PyObject **results);
/* Reports the outcome, releases the call, and gives what `run` does. Takes over `results`. */
PyObject *clq_end_run(bool ok, PyObject *args, const char *label, clq_status *status,
                      clq_call *call, PyObject *results);

/* The module's functions, by the file that has them. */
extern PyMethodDef clq_device_functions[];
extern PyMethodDef clq_diagnosis_functions[];
extern PyMethodDef clq_call_functions[];
extern PyMethodDef clq_format_functions[];
extern PyMethodDef clq_graph_functions[];
extern PyMethodDef clq_dlpack_functions[];
extern PyMethodDef clq_launching_functions[];
extern PyMethodDef clq_plan_functions[];
extern PyMethodDef clq_queue_functions[];
extern PyMethodDef clq_repeat_functions[];
extern PyMethodDef clq_sharing_functions[];
extern PyMethodDef clq_exit_functions[];

#endif
