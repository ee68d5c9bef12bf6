#define CLQ_IMPORTS_NUMPY
#include "binding/binding.h"

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {
        PyModuleDef_HEAD_INIT,
        .m_name = "clquant._core",
        .m_doc = "clquant's C core. Private.",
        .m_size = -1,
        .m_methods = clq_device_functions,
    };
    if (PyArray_ImportNumPyAPI() < 0) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
    if (PyModule_AddFunctions(module, clq_call_functions) < 0 ||
        PyModule_AddFunctions(module, clq_format_functions) < 0 ||
        PyModule_AddFunctions(module, clq_graph_functions) < 0 ||
        PyModule_AddFunctions(module, clq_plan_functions) < 0 ||
        PyModule_AddFunctions(module, clq_dlpack_functions) < 0 ||
        PyModule_AddFunctions(module, clq_launching_functions) < 0 ||
        PyModule_AddFunctions(module, clq_queue_functions) < 0 ||
        PyModule_AddFunctions(module, clq_diagnosis_functions) < 0 ||
        PyModule_AddFunctions(module, clq_exit_functions) < 0 ||
        PyModule_AddFunctions(module, clq_repeat_functions) < 0 ||
        PyModule_AddFunctions(module, clq_sharing_functions) < 0 || !clq_add_error_types(module)) {
        Py_CLEAR(module);
    }
    return module;
}
