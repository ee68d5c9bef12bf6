/* PoCL as an NVIDIA GPU, through both of its drivers: build it as libcuda.so.1, and name it in
 * CLQUANT_DRIVERS too. Device addresses are the host's, and streams are PoCL's queues.
 *
 * Its "PTX" reads the registers that OpenCL sets, and carries the source to be built again. Like
 * the real driver, it refuses calls without a current context, and unsafe ones during a capture. */
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Tests set and read these. */
long failing_call, failure_code = 2; /* the call with that number fails so */
long wait_error;                     /* if not 0, what every wait returns */
long capturing_stream, capture_id;   /* its launches are counted, and not run */
long extra_register;                 /* if not 0, the PTX reads that one too */
long lent_start, lent_size;          /* host memory that passes for the device's */
_Atomic long calls, live_objects, allocations, launches, waits, graph_launches;

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, INVALID_PTX = 218, NOT_FOUND = 500 };
enum { NOT_READY = 600, CAPTURE_UNSUPPORTED = 900, RELAXED = 2, MOST = 4096 };
static const char UUID[16] = "the stand-in GPU";

/* OpenCL */

static cl_icd_dispatch cl, posing;
static cl_device_id device;

static cl_int give(const void *answer, size_t count, size_t room, void *value, size_t *size) {
    if (size) *size = count;
    if (value && room < count) return CL_INVALID_VALUE;
    if (value) memcpy(value, answer, count);
    return CL_SUCCESS;
}
#define GIVE(answer) give(&(answer), sizeof(answer), room, value, size)

static cl_int platform_info(cl_platform_id id, cl_uint query, size_t room, void *value,
                            size_t *size) {
    if (query == CL_PLATFORM_NAME) return GIVE("NVIDIA CUDA");
    return cl.clGetPlatformInfo(id, query, room, value, size);
}

static cl_int device_info(cl_device_id id, cl_uint query, size_t room, void *value, size_t *size) {
    switch (query) {
    case CL_DEVICE_TYPE: return GIVE((cl_ulong){CL_DEVICE_TYPE_GPU});
    case CL_DEVICE_NAME: return GIVE("Stand-in GPU");
    case CL_DEVICE_EXTENSIONS: return GIVE("cl_nv_device_attribute_query");
    case CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV: return GIVE((cl_uint){5});
    case CL_DEVICE_UUID_KHR: return GIVE(UUID);
    default: return cl.clGetDeviceInfo(id, query, room, value, size);
    }
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *ids, const char *options,
                    void (*notify)(cl_program, void *), void *data) {
    char longer[8192];
    snprintf(longer, sizeof longer, "%s -cl-kernel-arg-info -cl-opt-disable", options);
    return cl.clBuildProgram(program, count, ids, longer, notify, data);
}

static cl_int program_info(cl_program program, cl_uint query, size_t room, void *value,
                           size_t *size) {
    if (query != CL_PROGRAM_BINARY_SIZES && query != CL_PROGRAM_BINARIES)
        return cl.clGetProgramInfo(program, query, room, value, size);
    char options[8192], *source = malloc(1 << 20), *ptx;
    cl.clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_OPTIONS, sizeof options, options,
                             NULL);
    cl.clGetProgramInfo(program, CL_PROGRAM_SOURCE, 1 << 20, source, NULL);
    const size_t length =
        asprintf(&ptx, ".entry run mov %%envreg3; mov %%envreg6; mov %%envreg%ld;\n%s\n%s",
                 extra_register, options, source);
    if (query == CL_PROGRAM_BINARIES) memcpy(*(char **)value, ptx, length);
    free(source);
    free(ptx);
    return query == CL_PROGRAM_BINARIES ? CL_SUCCESS : GIVE(length);
}

static cl_int list_platforms(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
    void *(*find)(const char *) =
        dlsym(dlopen("libpocl.so.2", RTLD_LAZY), "clGetExtensionFunctionAddress");
    const cl_int code =
        ((clIcdGetPlatformIDsKHR_fn)find("clIcdGetPlatformIDsKHR"))(room, platforms, count);
    if (code != CL_SUCCESS) return code;
    cl_icd_dispatch **table = (cl_icd_dispatch **)platforms[0];
    cl = posing = **table;
    posing.clGetPlatformInfo = platform_info;
    posing.clGetDeviceInfo = device_info;
    posing.clBuildProgram = build;
    posing.clGetProgramInfo = program_info;
    *table = &posing;
    return cl.clGetDeviceIDs(platforms[0], CL_DEVICE_TYPE_ALL, 1, &device, NULL);
}

void *clGetExtensionFunctionAddress(const char *name) {
    return strcmp(name, "clIcdGetPlatformIDsKHR") == 0 ? list_platforms : NULL;
}

/* CUDA */

static cl_context primary;
static cl_command_queue streams[MOST]; /* a stream's handle is its place, and 0 to 2 are one */
static struct {
    char *start;
    size_t size;
} blocks[MOST];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local void *current, *pushed_over;
static _Thread_local int capture_mode;

#define MAY_FAIL \
    if (++calls == failing_call) return failure_code
#define IN_CONTEXT \
    if (current != primary) return INVALID_CONTEXT
#define BEGIN \
    IN_CONTEXT; \
    MAY_FAIL
#define NOT_IN_CAPTURE \
    if (capturing_stream && capture_mode != RELAXED) return CAPTURE_UNSUPPORTED
#define LOCKED(statement) \
    pthread_mutex_lock(&lock); \
    statement; \
    pthread_mutex_unlock(&lock)

static cl_command_queue queue_of(size_t stream) { return streams[stream < 3 ? 0 : stream]; }
static int flushed(size_t stream, cl_int code) { return code || cl.clFlush(queue_of(stream)); }
static cl_command_queue new_queue(void) {
    return cl.clCreateCommandQueue(primary, device, CL_QUEUE_PROFILING_ENABLE, NULL);
}

int cuInit(unsigned flags) {
    if (getenv("NO_CUDA_DEVICE")) return 100;
    if (!primary)
        primary = cl.clCreateContext(NULL, 1, &device, NULL, NULL, NULL), streams[0] = new_queue();
    return 0;
}

int cuGetErrorName(int code, const char **name) { return *name = "CUDA_ERROR_OF_THE_STAND_IN", 0; }
int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuDeviceGet(int *handle, int ordinal) { return *handle = 70 + ordinal, 0; }
int cuDeviceGetUuid_v2(char *uuid, int handle) {
    return memcpy(uuid, handle == 71 ? UUID : "another's device", 16), 0;
}
int cuDevicePrimaryCtxRetain(void **context, int handle) {
    MAY_FAIL;
    return handle == 71 ? *context = primary, live_objects++, 0 : INVALID_VALUE;
}
int cuDevicePrimaryCtxRelease_v2(int handle) { return live_objects--, 0; }
int cuCtxGetCurrent(void **context) { return *context = current, 0; }
int cuCtxPushCurrent_v2(void *context) { return pushed_over = current, current = context, 0; }
int cuCtxPopCurrent_v2(void **context) { return *context = current, current = pushed_over, 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) {
    const int before = capture_mode;
    return capture_mode = *mode, *mode = before, 0;
}

int cuMemAlloc_v2(char **address, size_t size) {
    BEGIN;
    NOT_IN_CAPTURE;
    *address = aligned_alloc(256, (size + 255) / 256 * 256);
    int at = 0;
    LOCKED(while (blocks[at].start) at++; blocks[at].start = *address; blocks[at].size = size);
    return live_objects++, allocations++, 0;
}

int cuMemFree_v2(char *address) {
    IN_CONTEXT;
    NOT_IN_CAPTURE;
    int at = 0;
    LOCKED(for (int i = 0; i < MOST; i++) if (streams[i]) cl.clFinish(streams[i]);
           while (blocks[at].start != address) if (++at == MOST) abort();
           memset(address, 0xEE, blocks[at].size); blocks[at].start = NULL);
    return free(address), live_objects--, 0;
}

int cuMemGetAddressRange_v2(char **base, size_t *size, char *address) {
    BEGIN;
    if (lent_start) return *base = (char *)lent_start, *size = lent_size, 0;
    for (int at = 0; at < MOST; at++) {
        if (blocks[at].start && (size_t)(address - blocks[at].start) < blocks[at].size)
            return *base = blocks[at].start, *size = blocks[at].size, 0;
    }
    return NOT_FOUND;
}

int cuMemAllocHost_v2(char **host, size_t size) { return cuMemAlloc_v2(host, size); }
int cuMemFreeHost(char *host) { return cuMemFree_v2(host); }

/* A launch, or a copy if it has no kernel. A graph is a list of them. */
typedef struct {
    cl_kernel kernel;
    size_t global, local, size;
    void *to;
    const void *from;
    long parameters[64][2];
} command;

typedef struct {
    int count;
    command *commands;
} graph;

static graph *captures[MOST]; /* by stream, for cuStreamBeginCapture */
static int perform(const command *each, size_t stream);

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t size, size_t stream) {
    BEGIN;
    return perform(&(command){.to = to, .from = from, .size = size}, stream);
}
__typeof__(cuMemcpyDtoDAsync_v2) cuMemcpyHtoDAsync_v2
    __attribute__((alias("cuMemcpyDtoDAsync_v2")));
__typeof__(cuMemcpyDtoDAsync_v2) cuMemcpyDtoHAsync_v2
    __attribute__((alias("cuMemcpyDtoDAsync_v2")));

int cuModuleLoadDataEx(cl_kernel *module, const char *ptx, unsigned count, int *options,
                       void **values) {
    static const char HEAD[] = ".entry run mov 0; mov %nctaid.x; mov 0;\n";
    BEGIN;
    NOT_IN_CAPTURE;
    if (strncmp(ptx, HEAD, strlen(HEAD)) != 0) return strcpy(values[0], "bad PTX"), INVALID_PTX;
    const char *source = strchr(ptx += strlen(HEAD), '\n') + 1;
    char *flags = strndup(ptx, source - 1 - ptx);
    cl_program program = cl.clCreateProgramWithSource(primary, 1, &source, NULL, NULL);
    cl.clBuildProgram(program, 1, &device, flags, NULL, NULL);
    *module = cl.clCreateKernel(program, "run", NULL);
    cl.clReleaseProgram(program);
    free(flags);
    return *module ? live_objects++, 0 : INVALID_PTX;
}

int cuModuleGetFunction(cl_kernel *function, cl_kernel module, const char *name) {
    BEGIN;
    return *function = module, strcmp(name, "run") ? NOT_FOUND : 0;
}

int cuModuleUnload(cl_kernel module) {
    IN_CONTEXT;
    return live_objects--, cl.clReleaseKernel(module);
}

static cl_int set_parameters(cl_kernel kernel, const long (*parameters)[2]) {
    cl_uint count;
    cl_int code = cl.clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
    for (cl_uint i = 0; !code && i < count; i++) {
        char type[64];
        code = cl.clGetKernelArgInfo(kernel, i, CL_KERNEL_ARG_TYPE_NAME, sizeof type, type, NULL);
        const char *lanes = strpbrk(type, "24");
        const size_t size = (strstr(type, "long") ? 8 : 4) * (lanes ? *lanes - '0' : 1);
        void *pointer = strchr(type, '*') ? *(void **)parameters[i] : NULL;
        code |= pointer ? cl.clSetKernelArgSVMPointer(kernel, i, pointer)
                        : cl.clSetKernelArg(kernel, i, strchr(type, '*') ? 8 : size, parameters[i]);
    }
    return code;
}

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    size_t stream;
} launch_config;

int cuLaunchKernelEx(const launch_config *sizes, cl_kernel kernel, void **parameters,
                     void **extra) {
    BEGIN;
    launches++;
    command launch = {kernel, (size_t)sizes->block[0] * sizes->grid[0], sizes->block[0]};
    cl_uint count;
    cl.clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
    for (cl_uint i = 0; i < count; i++) memcpy(launch.parameters[i], parameters[i], 16);
    return perform(&launch, sizes->stream);
}

static int perform(const command *each, size_t stream) {
    if (stream && stream == capturing_stream) return 0;
    graph *capture = captures[stream];
    if (capture) {
        capture->commands = realloc(capture->commands, (capture->count + 1) * sizeof *each);
        return capture->commands[capture->count++] = *each, 0;
    }
    cl_command_queue queue = queue_of(stream);
    if (!each->kernel) {
        return flushed(stream, cl.clEnqueueSVMMemcpy(queue, 0, each->to, each->from, each->size, 0,
                                                     NULL, NULL));
    }
    LOCKED(const cl_int code =
               set_parameters(each->kernel, each->parameters) ||
               cl.clEnqueueNDRangeKernel(queue, each->kernel, 1, NULL, &each->global, &each->local,
                                         0, NULL, NULL));
    return flushed(stream, code);
}

int cuStreamBeginCapture_v2(size_t stream, int mode) {
    BEGIN;
    return captures[stream] = calloc(1, sizeof(graph)), live_objects++, 0;
}

int cuGraphDestroy(graph *own) {
    IN_CONTEXT;
    return free(own->commands), free(own), live_objects--, 0;
}
int cuGraphExecDestroy(graph *own) { return cuGraphDestroy(own); }

/* The capture is over even if this fails. */
int cuStreamEndCapture(size_t stream, graph **captured) {
    IN_CONTEXT;
    graph *own = captures[stream];
    captures[stream] = NULL;
    if (++calls == failing_call) return cuGraphDestroy(own), failure_code;
    return *captured = own, 0;
}

int cuGraphInstantiateWithFlags(graph **ready, const graph *source, unsigned long long flags) {
    BEGIN;
    const size_t size = source->count * sizeof(command);
    *ready = malloc(sizeof **ready);
    **ready = (graph){source->count, memcpy(malloc(size), source->commands, size)};
    return live_objects++, 0;
}

int cuGraphLaunch(const graph *ready, size_t stream) {
    BEGIN;
    graph_launches++;
    int code = 0;
    for (int i = 0; !code && i < ready->count; i++) code = perform(&ready->commands[i], stream);
    return code;
}

int cuStreamCreate(size_t *stream, unsigned flags) {
    BEGIN;
    LOCKED(for (*stream = 3; streams[*stream];)++ * stream; streams[*stream] = new_queue());
    return live_objects++, 0;
}

int cuStreamDestroy_v2(size_t stream) {
    IN_CONTEXT;
    LOCKED(cl.clFinish(streams[stream]); cl.clReleaseCommandQueue(streams[stream]);
           streams[stream] = NULL);
    return live_objects--, 0;
}

int cuStreamSynchronize(size_t stream) {
    BEGIN;
    NOT_IN_CAPTURE;
    waits++;
    return wait_error ? wait_error : cl.clFinish(queue_of(stream));
}

int cuStreamGetCaptureInfo_v2(size_t stream, int *state, unsigned long *id) {
    BEGIN;
    return *state = stream && stream == capturing_stream, *id = capture_id, 0;
}

int cuEventCreate(cl_event **event, unsigned flags) {
    BEGIN;
    return *event = calloc(1, sizeof **event), live_objects++, 0;
}

int cuEventDestroy_v2(cl_event *event) {
    IN_CONTEXT;
    if (*event) cl.clReleaseEvent(*event);
    return free(event), live_objects--, 0;
}

int cuEventRecord(cl_event *event, size_t stream) {
    BEGIN;
    return flushed(stream, cl.clEnqueueMarkerWithWaitList(queue_of(stream), 0, NULL, event));
}

int cuStreamWaitEvent(size_t stream, cl_event *event, unsigned flags) {
    BEGIN;
    return flushed(stream, cl.clEnqueueBarrierWithWaitList(queue_of(stream), 1, event, NULL));
}

int cuEventQuery(cl_event *event) {
    BEGIN;
    cl_int state;
    cl.clGetEventInfo(*event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
    return state == CL_COMPLETE ? 0 : NOT_READY;
}

int cuEventSynchronize(cl_event *event) {
    BEGIN;
    waits++;
    return wait_error ? wait_error : cl.clWaitForEvents(1, event);
}

int cuEventElapsedTime(float *milliseconds, cl_event *from, cl_event *to) {
    BEGIN;
    cl_long start, end;
    cl.clGetEventProfilingInfo(*from, CL_PROFILING_COMMAND_END, sizeof start, &start, NULL);
    cl.clGetEventProfilingInfo(*to, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    return *milliseconds = (end - start) / 1e6, 0;
}
