/* The part of OpenCL 1.2 that clquant uses, declared here so that the build needs no SDK.
 * tests/runtime/test_opencl_declarations.py checks both tables against Khronos's headers. */
#ifndef CLQ_RUNTIME_OPENCL_H
#define CLQ_RUNTIME_OPENCL_H

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

/* clang-format off */
#define CLQ_OPENCL_CONSTANTS(X) \
    X(SUCCESS, 0) \
    X(MEM_OBJECT_ALLOCATION_FAILURE, -4) \
    X(OUT_OF_RESOURCES, -5) \
    X(OUT_OF_HOST_MEMORY, -6) \
    X(EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, -14) \
    X(PLATFORM_VERSION, 0x0901) \
    X(PLATFORM_NAME, 0x0902) \
    X(PLATFORM_EXTENSIONS, 0x0904) \
    X(DEVICE_TYPE_CPU, 2) \
    X(DEVICE_TYPE_GPU, 4) \
    X(DEVICE_TYPE_ACCELERATOR, 8) \
    X(DEVICE_TYPE, 0x1000) \
    X(DEVICE_MAX_COMPUTE_UNITS, 0x1002) \
    X(DEVICE_MAX_WORK_GROUP_SIZE, 0x1004) \
    X(DEVICE_MAX_CLOCK_FREQUENCY, 0x100C) \
    X(DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010) \
    X(DEVICE_SINGLE_FP_CONFIG, 0x101B) \
    X(DEVICE_GLOBAL_MEM_SIZE, 0x101F) \
    X(DEVICE_AVAILABLE, 0x1027) \
    X(DEVICE_NAME, 0x102B) \
    X(DEVICE_VENDOR, 0x102C) \
    X(DRIVER_VERSION, 0x102D) \
    X(DEVICE_EXTENSIONS, 0x1030) \
    X(DEVICE_HOST_UNIFIED_MEMORY, 0x1035) \
    X(DEVICE_UUID_KHR, 0x106A) \
    X(DEVICE_COMPUTE_CAPABILITY_MAJOR_NV, 0x4000) \
    X(DEVICE_COMPUTE_CAPABILITY_MINOR_NV, 0x4001) \
    X(DEVICE_SCHEDULING_CONTROLS_CAPABILITIES_ARM, 0x41E4) \
    X(DEVICE_SCHEDULING_WORKGROUP_BATCH_SIZE_MODIFIER_ARM, 4) \
    X(FP_DENORM, 1) \
    X(FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 128) \
    X(CONTEXT_PLATFORM, 0x1084) \
    X(MEM_READ_WRITE, 1) \
    X(MEM_WRITE_ONLY, 2) \
    X(MEM_READ_ONLY, 4) \
    X(MEM_USE_HOST_PTR, 8) \
    X(MEM_ALLOC_HOST_PTR, 16) \
    X(MEM_COPY_HOST_PTR, 32) \
    X(MEM_HOST_WRITE_ONLY, 128) \
    X(MEM_HOST_READ_ONLY, 256) \
    X(MEM_HOST_NO_ACCESS, 512) \
    X(MEM_FLAGS, 0x1101) \
    X(MEM_SIZE, 0x1102) \
    X(MEM_HOST_PTR, 0x1103) \
    X(MEM_ASSOCIATED_MEMOBJECT, 0x1107) \
    X(MEM_OFFSET, 0x1108) \
    X(MAP_READ, 1) \
    X(MAP_WRITE, 2) \
    X(PROGRAM_BINARY_SIZES, 0x1165) \
    X(PROGRAM_BINARIES, 0x1166) \
    X(PROGRAM_BUILD_LOG, 0x1183) \
    X(KERNEL_WORK_GROUP_SIZE, 0x11B0) \
    X(QUEUE_PROFILING_ENABLE, 2) \
    X(EVENT_COMMAND_EXECUTION_STATUS, 0x11D3) \
    X(COMPLETE, 0) \
    X(PROFILING_COMMAND_QUEUED, 0x1280) \
    X(PROFILING_COMMAND_SUBMIT, 0x1281) \
    X(PROFILING_COMMAND_START, 0x1282) \
    X(PROFILING_COMMAND_END, 0x1283) \
    X(KERNEL_EXEC_INFO_WORKGROUP_BATCH_SIZE_MODIFIER_ARM, 0x41E6)

/* Slot in a driver's cl_khr_icd dispatch table, result, name and parameters. */
#define CLQ_OPENCL_FUNCTIONS(X) \
    X(1, cl_int, GetPlatformInfo, (cl_platform_id, cl_uint, size_t, void *, size_t *)) \
    X(2, cl_int, GetDeviceIDs, (cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *)) \
    X(3, cl_int, GetDeviceInfo, (cl_device_id, cl_uint, size_t, void *, size_t *)) \
    X(4, cl_context, CreateContext, (const intptr_t *, cl_uint, const cl_device_id *, \
        void (*)(const char *, const void *, size_t, void *), void *, cl_int *)) \
    X(7, cl_int, ReleaseContext, (cl_context)) \
    X(9, cl_command_queue, CreateCommandQueue, (cl_context, cl_device_id, cl_ulong, cl_int *)) \
    X(11, cl_int, ReleaseCommandQueue, (cl_command_queue)) \
    X(14, cl_mem, CreateBuffer, (cl_context, cl_ulong, size_t, void *, cl_int *)) \
    X(17, cl_int, RetainMemObject, (cl_mem)) \
    X(18, cl_int, ReleaseMemObject, (cl_mem)) \
    X(20, cl_int, GetMemObjectInfo, (cl_mem, cl_uint, size_t, void *, size_t *)) \
    X(26, cl_program, CreateProgramWithSource, (cl_context, cl_uint, const char **, \
        const size_t *, cl_int *)) \
    X(27, cl_program, CreateProgramWithBinary, (cl_context, cl_uint, const cl_device_id *, \
        const size_t *, const unsigned char **, cl_int *, cl_int *)) \
    X(29, cl_int, ReleaseProgram, (cl_program)) \
    X(30, cl_int, BuildProgram, (cl_program, cl_uint, const cl_device_id *, const char *, \
        void (*)(cl_program, void *), void *)) \
    X(32, cl_int, GetProgramInfo, (cl_program, cl_uint, size_t, void *, size_t *)) \
    X(33, cl_int, GetProgramBuildInfo, (cl_program, cl_device_id, cl_uint, size_t, void *, \
        size_t *)) \
    X(34, cl_kernel, CreateKernel, (cl_program, const char *, cl_int *)) \
    X(37, cl_int, ReleaseKernel, (cl_kernel)) \
    X(38, cl_int, SetKernelArg, (cl_kernel, cl_uint, size_t, const void *)) \
    X(40, cl_int, GetKernelWorkGroupInfo, (cl_kernel, cl_device_id, cl_uint, size_t, void *, \
        size_t *)) \
    X(41, cl_int, WaitForEvents, (cl_uint, const cl_event *)) \
    X(42, cl_int, GetEventInfo, (cl_event, cl_uint, size_t, void *, size_t *)) \
    X(43, cl_int, RetainEvent, (cl_event)) \
    X(44, cl_int, ReleaseEvent, (cl_event)) \
    X(45, cl_int, GetEventProfilingInfo, (cl_event, cl_uint, size_t, void *, size_t *)) \
    X(46, cl_int, Flush, (cl_command_queue)) \
    X(47, cl_int, Finish, (cl_command_queue)) \
    X(48, cl_int, EnqueueReadBuffer, (cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, \
        cl_uint, const cl_event *, cl_event *)) \
    X(49, cl_int, EnqueueWriteBuffer, (cl_command_queue, cl_mem, cl_uint, size_t, size_t, \
        const void *, cl_uint, const cl_event *, cl_event *)) \
    X(50, cl_int, EnqueueCopyBuffer, (cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, \
        cl_uint, const cl_event *, cl_event *)) \
    X(56, void *, EnqueueMapBuffer, (cl_command_queue, cl_mem, cl_uint, cl_ulong, size_t, size_t, \
        cl_uint, const cl_event *, cl_event *, cl_int *)) \
    X(58, cl_int, EnqueueUnmapMemObject, (cl_command_queue, cl_mem, void *, cl_uint, \
        const cl_event *, cl_event *)) \
    X(59, cl_int, EnqueueNDRangeKernel, (cl_command_queue, cl_kernel, cl_uint, const size_t *, \
        const size_t *, const size_t *, cl_uint, const cl_event *, cl_event *)) \
    X(83, cl_int, SetMemObjectDestructorCallback, (cl_mem, void (*)(cl_mem, void *), void *)) \
    X(105, cl_int, EnqueueMarkerWithWaitList, (cl_command_queue, cl_uint, const cl_event *, \
        cl_event *)) \
    X(106, cl_int, EnqueueBarrierWithWaitList, (cl_command_queue, cl_uint, const cl_event *, \
        cl_event *))

/* From OpenCL 2.0. These are NULL where the loader or the driver is older. */
#define CLQ_OPENCL_LATER_FUNCTIONS(X) \
    X(135, cl_int, SetKernelExecInfo, (cl_kernel, cl_uint, size_t, const void *))
/* clang-format on */

#define CLQ_DECLARE_CONSTANT(name, value) CLQ_CL_##name = (value),
enum { CLQ_OPENCL_CONSTANTS(CLQ_DECLARE_CONSTANT) };

/* One driver's entry points: the loader's, or those of a driver that was opened directly. */
#define CLQ_DECLARE_FUNCTION(slot, result, name, parameters) result(*name) parameters;
typedef struct {
    CLQ_OPENCL_FUNCTIONS(CLQ_DECLARE_FUNCTION)
    CLQ_OPENCL_LATER_FUNCTIONS(CLQ_DECLARE_FUNCTION)
} clq_opencl;

void clq_opencl_set_status(clq_status *status, cl_int code, const char *call);

/* True for CL_SUCCESS. Otherwise the status names the call and the code. */
static inline bool clq_opencl_ok(clq_status *status, cl_int code, const char *call) {
    if (code == CLQ_CL_SUCCESS) return true;
    clq_opencl_set_status(status, code, call);
    return false;
}

#define CLQ_CALL(status, cl, name, ...) clq_opencl_ok(status, (cl)->name(__VA_ARGS__), "cl" #name)

#endif
