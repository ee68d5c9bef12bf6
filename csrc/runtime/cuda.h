/* The part of the CUDA driver that clquant uses, declared here so that the build needs no toolkit.
 * tests/runtime/test_cuda_launcher.py checks it against NVIDIA's header, where there is one. */
#ifndef CLQ_RUNTIME_CUDA_H
#define CLQ_RUNTIME_CUDA_H

#include "runtime/device.h"

typedef unsigned long long clq_cu_address;
typedef struct CUctx_st *clq_cu_context;
typedef struct CUstream_st *clq_cu_stream;
typedef struct CUevent_st *clq_cu_event;
typedef struct CUmod_st *clq_cu_module;
typedef struct CUfunc_st *clq_cu_function;
typedef struct CUgraph_st *clq_cu_graph;
typedef struct CUgraphExec_st *clq_cu_graph_exec;

typedef struct {
    int id;
    _Alignas(8) int value[16];
} clq_cu_attribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    clq_cu_stream stream;
    clq_cu_attribute *attributes;
    unsigned attribute_count;
} clq_cu_launch;

/* clang-format off */
#define CLQ_CUDA_CONSTANTS(X) \
    X(CUDA_SUCCESS, 0) \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2) \
    X(CUDA_ERROR_NOT_READY, 600) \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700) \
    X(CUDA_ERROR_LAUNCH_FAILED, 719) \
    X(CU_STREAM_NON_BLOCKING, 1) \
    X(CU_EVENT_DISABLE_TIMING, 2) \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0) \
    X(CU_JIT_ERROR_LOG_BUFFER, 5) \
    X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6) \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)

/* Its name here, the suffix of its symbol, and its parameters. Each returns a CUresult. */
#define CLQ_CUDA_FUNCTIONS(X) \
    X(Init, , (unsigned)) \
    X(GetErrorName, , (int, const char **)) \
    X(DeviceGetCount, , (int *)) \
    X(DeviceGet, , (int *, int)) \
    X(DeviceGetUuid, _v2, (void *, int)) \
    X(DevicePrimaryCtxRetain, , (clq_cu_context *, int)) \
    X(DevicePrimaryCtxRelease, _v2, (int)) \
    X(CtxGetCurrent, , (clq_cu_context *)) \
    X(CtxPushCurrent, _v2, (clq_cu_context)) \
    X(CtxPopCurrent, _v2, (clq_cu_context *)) \
    X(ThreadExchangeStreamCaptureMode, , (int *)) \
    X(MemAlloc, _v2, (clq_cu_address *, size_t)) \
    X(MemFree, _v2, (clq_cu_address)) \
    X(MemAllocHost, _v2, (void **, size_t)) \
    X(MemFreeHost, , (void *)) \
    X(MemGetAddressRange, _v2, (clq_cu_address *, size_t *, clq_cu_address)) \
    X(MemcpyHtoDAsync, _v2, (clq_cu_address, const void *, size_t, clq_cu_stream)) \
    X(MemcpyDtoHAsync, _v2, (void *, clq_cu_address, size_t, clq_cu_stream)) \
    X(MemcpyDtoDAsync, _v2, (clq_cu_address, clq_cu_address, size_t, clq_cu_stream)) \
    X(ModuleLoadDataEx, , (clq_cu_module *, const void *, unsigned, int *, void **)) \
    X(ModuleGetFunction, , (clq_cu_function *, clq_cu_module, const char *)) \
    X(ModuleUnload, , (clq_cu_module)) \
    X(LaunchKernelEx, , (const clq_cu_launch *, clq_cu_function, void **, void **)) \
    X(StreamCreate, , (clq_cu_stream *, unsigned)) \
    X(StreamDestroy, _v2, (clq_cu_stream)) \
    X(StreamSynchronize, , (clq_cu_stream)) \
    X(StreamWaitEvent, , (clq_cu_stream, clq_cu_event, unsigned)) \
    X(StreamGetCaptureInfo, _v2, (clq_cu_stream, int *, uint64_t *, void *, void *, size_t *)) \
    X(StreamBeginCapture, _v2, (clq_cu_stream, int)) \
    X(StreamEndCapture, , (clq_cu_stream, clq_cu_graph *)) \
    X(GraphInstantiate, WithFlags, (clq_cu_graph_exec *, clq_cu_graph, unsigned long long)) \
    X(GraphDestroy, , (clq_cu_graph)) \
    X(GraphLaunch, , (clq_cu_graph_exec, clq_cu_stream)) \
    X(GraphExecDestroy, , (clq_cu_graph_exec)) \
    X(EventCreate, , (clq_cu_event *, unsigned)) \
    X(EventDestroy, _v2, (clq_cu_event)) \
    X(EventRecord, , (clq_cu_event, clq_cu_stream)) \
    X(EventQuery, , (clq_cu_event)) \
    X(EventSynchronize, , (clq_cu_event)) \
    X(EventElapsedTime, , (float *, clq_cu_event, clq_cu_event))
/* clang-format on */

#define CLQ_DECLARE_CUDA_CONSTANT(name, value) CLQ_##name = (value),
enum { CLQ_CUDA_CONSTANTS(CLQ_DECLARE_CUDA_CONSTANT) };

#define CLQ_DECLARE_CUDA_FUNCTION(name, suffix, parameters) int(*name) parameters;
typedef struct {
    CLQ_CUDA_FUNCTIONS(CLQ_DECLARE_CUDA_FUNCTION)
} clq_cuda;

/* Valid once clq_cuda_find has succeeded. */
extern clq_cuda clq_cu;

/* Opens the driver if need be, and gives its number for the device, or says why there is none. */
bool clq_cuda_find(const clq_device *device, int *ordinal, clq_status *status);

/* True for CUDA_SUCCESS. Otherwise the status names the call and the code. */
bool clq_cuda_ok(clq_status *status, int code, const char *call);
#define CLQ_CUDA_CALL(status, name, ...) clq_cuda_ok(status, clq_cu.name(__VA_ARGS__), "cu" #name)

#endif
