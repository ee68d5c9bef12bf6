#include "runtime/opencl.h"

static const char *error_name(cl_int code) {
    switch (code) {
    case -2: return "CL_DEVICE_NOT_AVAILABLE";
    case -3: return "CL_COMPILER_NOT_AVAILABLE";
    case -4: return "CL_MEM_OBJECT_ALLOCATION_FAILURE";
    case -5: return "CL_OUT_OF_RESOURCES";
    case -6: return "CL_OUT_OF_HOST_MEMORY";
    case -11: return "CL_BUILD_PROGRAM_FAILURE";
    case -14: return "CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST";
    case -30: return "CL_INVALID_VALUE";
    case -36: return "CL_INVALID_COMMAND_QUEUE";
    case -42: return "CL_INVALID_BINARY";
    case -43: return "CL_INVALID_BUILD_OPTIONS";
    case -51: return "CL_INVALID_ARG_SIZE";
    case -52: return "CL_INVALID_KERNEL_ARGS";
    case -54: return "CL_INVALID_WORK_GROUP_SIZE";
    case -61: return "CL_INVALID_BUFFER_SIZE";
    default: return "an OpenCL error";
    }
}

void clq_opencl_set_status(clq_status *status, cl_int code, const char *call) {
    const bool memory =
        code == CLQ_CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CLQ_CL_OUT_OF_HOST_MEMORY;
    clq_status_set(status, memory ? CLQ_MEMORY_ERROR : CLQ_DEVICE_ERROR, "%s failed with %s (%d)",
                   call, error_name(code), code);
    status->lacks_room = memory;
}
