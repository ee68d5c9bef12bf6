#include "runtime/cuda_launcher.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "runtime/cuda.h"
#include "runtime/cuda_ptx.h"
#include "runtime/opencl_launcher.h"

#define CALL(name, ...) CLQ_CUDA_CALL(status, name, __VA_ARGS__)
#define STREAM ((clq_cu_stream)stream)

typedef struct {
    atomic_int references;
    clq_cu_event start, end; /* only a launch's or a copy's has a start, and can be timed */
    uint64_t started;        /* 0 until it is first asked for */
} cuda_marker;

typedef struct {
    int device;
    clq_cu_context context;
    clq_cu_stream aside; /* fills new memory, without waiting for other work */
    /* CUDA gives only the float32 milliseconds between two events. Each time is counted from the
     * last one that was asked for, so that it stays precise however old the link is. */
    clq_mutex clock_lock;
    cuda_marker *last_timed;
} cuda_link;

typedef struct {
    clq_cu_module module;
    clq_cu_function function;
    bool awaits_earlier_kernels; /* by itself, so it may start before they end */
} cuda_kernel;

/* What a thread had before it entered the link's context. */
typedef struct {
    bool pushed, relaxed;
    int capture_mode;
} visit;

/* If this fails, so does the call that follows, and says why. */
static visit enter_to_enqueue(const clq_link *link) {
    const cuda_link *own = link->state;
    clq_cu_context current = NULL;
    clq_cu.CtxGetCurrent(&current);
    return (visit){.pushed = current != own->context &&
                             clq_cu.CtxPushCurrent(own->context) == CLQ_CUDA_SUCCESS};
}

static visit enter(const clq_link *link) {
    visit earlier = enter_to_enqueue(link);
    earlier.capture_mode = CLQ_CU_STREAM_CAPTURE_MODE_RELAXED;
    earlier.relaxed =
        clq_cu.ThreadExchangeStreamCaptureMode(&earlier.capture_mode) == CLQ_CUDA_SUCCESS;
    return earlier;
}

static void leave(visit *earlier) {
    clq_cu_context own;
    if (earlier->relaxed) clq_cu.ThreadExchangeStreamCaptureMode(&earlier->capture_mode);
    if (earlier->pushed) clq_cu.CtxPopCurrent(&own);
}

/* For the rest of the block. */
#define VISIT(entering) __attribute__((cleanup(leave), unused)) visit earlier = entering(link)

static clq_cu_address address_of(clq_range range) {
    return (uintptr_t)range.memory + (clq_cu_address)range.offset;
}

static void release_marker(clq_link *link, clq_marker marker) {
    cuda_marker *own = (cuda_marker *)marker;
    if (!own || atomic_fetch_sub(&own->references, 1) > 1) return;
    VISIT(enter);
    if (own->start) clq_cu.EventDestroy(own->start);
    if (own->end) clq_cu.EventDestroy(own->end);
    free(own);
}

static bool retain_marker(clq_link *link, clq_marker marker, clq_status *status) {
    (void)link;
    (void)status;
    atomic_fetch_add(&((cuda_marker *)marker)->references, 1);
    return true;
}

/* These two go round a command, and do nothing if no marker is wanted. */

static bool begin_marking(clq_stream stream, bool timed, clq_marker *marker, clq_status *status) {
    if (!marker) return true;
    cuda_marker *own = calloc(1, sizeof *own);
    *marker = (clq_marker)own;
    if (!own) return clq_out_of_memory(status);
    atomic_init(&own->references, 1);
    return CALL(EventCreate, &own->end, timed ? 0 : CLQ_CU_EVENT_DISABLE_TIMING) &&
           (!timed || (CALL(EventCreate, &own->start, 0) && CALL(EventRecord, own->start, STREAM)));
}

static bool end_marking(clq_link *link, clq_stream stream, bool ok, clq_marker *marker,
                        clq_status *status) {
    if (!marker) return ok;
    if (ok && CALL(EventRecord, ((cuda_marker *)*marker)->end, STREAM)) return true;
    /* Nothing records the command, which may use pinned memory. */
    if (ok) clq_cu.StreamSynchronize(STREAM);
    release_marker(link, *marker);
    *marker = NULL;
    return false;
}

static clq_stream open_stream(clq_link *link, bool timed, clq_status *status) {
    (void)timed;
    VISIT(enter);
    clq_cu_stream stream;
    return CALL(StreamCreate, &stream, CLQ_CU_STREAM_NON_BLOCKING) ? (clq_stream)stream : NULL;
}

static void close_stream(clq_link *link, clq_stream stream) {
    VISIT(enter);
    clq_cu.StreamDestroy(STREAM);
}

static bool open_link(clq_link *link, clq_status *status) {
    int ordinal;
    if (!clq_cuda_find(link->device, &ordinal, status)) return false;
    cuda_link *own = link->state = calloc(1, sizeof *own);
    if (!own) return clq_out_of_memory(status);
    clq_mutex_init(&own->clock_lock);
    if (!CALL(DeviceGet, &own->device, ordinal) ||
        !CALL(DevicePrimaryCtxRetain, &own->context, own->device)) {
        return false;
    }
    own->aside = (clq_cu_stream)open_stream(link, false, status);
    return own->aside != NULL;
}

static void close_link(clq_link *link) {
    cuda_link *own = link->state;
    if (!own) return;
    clq_opencl_close(link);
    release_marker(link, (clq_marker)own->last_timed);
    if (own->aside) close_stream(link, (clq_stream)own->aside);
    if (own->context) clq_cu.DevicePrimaryCtxRelease(own->device);
    clq_mutex_destroy(&own->clock_lock);
    free(own);
}

/* The driver first waits for the device, other libraries' streams included. */
static void free_memory(clq_link *link, clq_memory memory) {
    VISIT(enter);
    clq_cu.MemFree((uintptr_t)memory);
}

static clq_memory allocate(clq_link *link, int64_t size, clq_host_use use, void *host,
                           clq_status *status) {
    assert(use < CLQ_BORROWS);
    VISIT(enter);
    clq_cu_stream aside = ((const cuda_link *)link->state)->aside;
    clq_cu_address address;
    if (!CALL(MemAlloc, &address, (size_t)size)) return NULL;
    if (use == CLQ_APART || (CALL(MemcpyHtoDAsync, address, host, (size_t)size, aside) &&
                             CALL(StreamSynchronize, aside))) {
        return clq_memory_at(address);
    }
    clq_cu.MemFree(address);
    return NULL;
}

static bool pin(clq_link *link, clq_stream stream, int64_t size, clq_pinning *pinning,
                clq_status *status) {
    (void)stream;
    VISIT(enter);
    void *host;
    if (!CALL(MemAllocHost, &host, (size_t)size)) return false;
    pinning->host = host;
    return true;
}

static void unpin(clq_link *link, clq_stream stream, const clq_pinning *pinning) {
    if (!pinning->host) return;
    VISIT(enter);
    clq_cu.StreamSynchronize(STREAM);
    clq_cu.MemFreeHost(pinning->host);
}

static void unload(clq_link *link, clq_kernel kernel) {
    cuda_kernel *own = (cuda_kernel *)kernel;
    VISIT(enter);
    if (own->module) clq_cu.ModuleUnload(own->module);
    free(own);
}

static bool load_module(cuda_kernel *own, const char *ptx, clq_status *status) {
    enum { LOG_SIZE = 8192 };
    char *log = calloc(LOG_SIZE, 1);
    if (!log) return clq_out_of_memory(status);
    int options[] = {CLQ_CU_JIT_ERROR_LOG_BUFFER, CLQ_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(LOG_SIZE - 1)}; // NOLINT(performance-no-int-to-ptr)
    const bool ok = CALL(ModuleLoadDataEx, &own->module, ptx, 2, options, values);
    if (!ok && log[0]) {
        status->code = CLQ_BUILD_ERROR;
        status->log = log;
        return false;
    }
    free(log);
    own->awaits_earlier_kernels = strstr(ptx, "griddepcontrol.wait") != NULL;
    return ok && CALL(ModuleGetFunction, &own->function, own->module, "run");
}

static clq_kernel load(clq_link *link, clq_compiled *compiled, int *largest_group,
                       clq_status *status) {
    VISIT(enter);
    char *ptx = clq_ptx_for_cuda(&compiled->binary, status);
    free(compiled->binary.data);
    cuda_kernel *own = ptx ? calloc(1, sizeof *own) : NULL;
    if (ptx && !own) (void)clq_out_of_memory(status);
    if (own && !load_module(own, ptx, status)) {
        unload(link, (clq_kernel)own);
        own = NULL;
    }
    free(ptx);
    *largest_group = link->device->max_group_size; /* each is built for the size that it requires */
    return (clq_kernel)own;
}

static bool launch(clq_link *link, clq_stream stream, const clq_dispatch *dispatch,
                   clq_marker *marker, clq_status *status) {
    const cuda_kernel *own = (const cuda_kernel *)dispatch->kernel;
    void *parameters[CLQ_MAX_KERNEL_ARGUMENTS];
    for (int i = 0; i < dispatch->count; i++) parameters[i] = (void *)dispatch->values[i];
    clq_cu_attribute early = {CLQ_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    const clq_cu_launch sizes = {
        .grid = {(unsigned)(dispatch->global_size / dispatch->local_size), 1, 1},
        .block = {(unsigned)dispatch->local_size, 1, 1},
        .stream = STREAM,
        .attributes = &early,
        .attribute_count = own->awaits_earlier_kernels,
    };
    VISIT(enter_to_enqueue);
    const bool ok = begin_marking(stream, true, marker, status) &&
                    CALL(LaunchKernelEx, &sizes, own->function, parameters, NULL);
    return end_marking(link, stream, ok, marker, status);
}

static bool copy(clq_link *link, clq_stream stream, clq_range from, clq_range to,
                 clq_marker *marker, clq_status *status) {
    VISIT(enter_to_enqueue);
    const bool ok =
        begin_marking(stream, true, marker, status) &&
        CALL(MemcpyDtoDAsync, address_of(to), address_of(from), (size_t)from.size, STREAM);
    return end_marking(link, stream, ok, marker, status);
}

static bool transfer(clq_link *link, clq_stream stream, clq_direction direction, clq_range device,
                     char *pinned, clq_marker *marker, clq_status *status) {
    VISIT(enter);
    const size_t size = (size_t)device.size;
    const bool ok =
        begin_marking(stream, false, marker, status) &&
        (direction == CLQ_GATHER ? CALL(MemcpyHtoDAsync, address_of(device), pinned, size, STREAM)
                                 : CALL(MemcpyDtoHAsync, pinned, address_of(device), size, STREAM));
    return end_marking(link, stream, ok, marker, status);
}

static bool mark(clq_link *link, clq_stream stream, clq_marker *marker, clq_status *status) {
    VISIT(enter);
    return end_marking(link, stream, begin_marking(stream, false, marker, status), marker, status);
}

static bool follow(clq_link *link, clq_stream stream, clq_marker marker, clq_status *status) {
    VISIT(enter);
    return CALL(StreamWaitEvent, STREAM, ((const cuda_marker *)marker)->end, 0);
}

/* The driver holds nothing back. */
static bool flush(clq_link *link, clq_stream stream, clq_status *status) {
    (void)link;
    (void)stream;
    (void)status;
    return true;
}

/* The codes from one of these to the other are faults in a kernel, after which the context ends. */
static clq_progress progress_of(int code, const char *call, clq_status *status) {
    if (code == CLQ_CUDA_ERROR_NOT_READY) return CLQ_RUNNING;
    if (clq_cuda_ok(status, code, call)) return CLQ_OVER;
    const bool aborted =
        CLQ_CUDA_ERROR_ILLEGAL_ADDRESS <= code && code <= CLQ_CUDA_ERROR_LAUNCH_FAILED;
    return aborted ? CLQ_ABORTED : CLQ_UNKNOWN;
}

#define WAIT(name, ...) progress_of(clq_cu.name(__VA_ARGS__), "cu" #name, status)

static clq_progress finish(clq_link *link, clq_stream stream, clq_status *status) {
    VISIT(enter);
    return WAIT(StreamSynchronize, STREAM);
}

static clq_progress read_memory(clq_link *link, clq_stream stream, clq_range device, void *host,
                                clq_status *status) {
    VISIT(enter);
    const clq_progress copied =
        WAIT(MemcpyDtoHAsync, host, address_of(device), (size_t)device.size, STREAM);
    return copied == CLQ_OVER ? WAIT(StreamSynchronize, STREAM) : copied;
}

static clq_progress wait_for(clq_link *link, clq_marker marker, clq_status *status) {
    VISIT(enter);
    return WAIT(EventSynchronize, ((const cuda_marker *)marker)->end);
}

static clq_progress poll_marker(clq_link *link, clq_marker marker, clq_status *status) {
    VISIT(enter);
    return WAIT(EventQuery, ((const cuda_marker *)marker)->end);
}

static bool add_time_between(clq_cu_event from, clq_cu_event to, uint64_t *nanoseconds,
                             clq_status *status) {
    float milliseconds;
    if (!CALL(EventElapsedTime, &milliseconds, from, to)) return false;
    *nanoseconds += (uint64_t)(int64_t)((double)milliseconds * 1e6);
    return true;
}

/* Call it with the clock locked. Runs may be asked about in any order, so it starts well on. */
static bool find_start(clq_link *link, cuda_marker *marker, clq_status *status) {
    cuda_link *own = link->state;
    cuda_marker *last = own->last_timed;
    if (marker->started) return true;
    uint64_t started = last ? last->started : (uint64_t)1 << 56U;
    if (last && !add_time_between(last->start, marker->start, &started, status)) return false;
    marker->started = started;
    atomic_fetch_add(&marker->references, 1);
    own->last_timed = marker;
    release_marker(link, (clq_marker)last);
    return true;
}

/* CUDA does not tell when a command was queued or submitted. */
static bool time_run(clq_link *link, clq_marker first, clq_marker last, clq_times_of_run *times,
                     clq_status *status) {
    cuda_link *own = link->state;
    cuda_marker *opening = (cuda_marker *)first;
    VISIT(enter);
    clq_lock(&own->clock_lock);
    const bool ok = find_start(link, opening, status);
    times->queued = times->submitted = times->started = times->ended = opening->started;
    clq_unlock(&own->clock_lock);
    return ok &&
           add_time_between(opening->start, ((cuda_marker *)last)->end, &times->ended, status);
}

static clq_stream begin_replay(clq_link *link, clq_status *status) {
    VISIT(enter);
    clq_stream stream = open_stream(link, false, status);
    if (!stream || CALL(StreamBeginCapture, STREAM, CLQ_CU_STREAM_CAPTURE_MODE_RELAXED))
        return stream;
    close_stream(link, stream);
    return NULL;
}

static clq_replay end_replay(clq_link *link, clq_stream stream, clq_status *status) {
    VISIT(enter);
    clq_cu_graph graph = NULL;
    clq_cu_graph_exec ready = NULL;
    const bool ok =
        CALL(StreamEndCapture, STREAM, &graph) && CALL(GraphInstantiate, &ready, graph, 0);
    if (graph) clq_cu.GraphDestroy(graph);
    close_stream(link, stream);
    return ok ? (clq_replay)ready : NULL;
}

static bool run_replay(clq_link *link, clq_stream stream, clq_replay replay, clq_status *status) {
    VISIT(enter_to_enqueue);
    return CALL(GraphLaunch, (clq_cu_graph_exec)replay, STREAM);
}

static void free_replay(clq_link *link, clq_replay replay) {
    VISIT(enter);
    clq_cu.GraphExecDestroy((clq_cu_graph_exec)replay);
}

bool clq_cuda_allocation_of(clq_link *link, uint64_t address, clq_range *allocation,
                            clq_status *status) {
    VISIT(enter);
    clq_cu_address base;
    size_t size;
    if (!CALL(MemGetAddressRange, &base, &size, address)) return false;
    *allocation = (clq_range){clq_memory_at(base), (int64_t)(address - base), (int64_t)size};
    return true;
}

bool clq_cuda_capture_of(clq_link *link, clq_stream stream, uint64_t *capture, clq_status *status) {
    VISIT(enter_to_enqueue);
    int state;
    if (!CALL(StreamGetCaptureInfo, STREAM, &state, capture, NULL, NULL, NULL)) return false;
    *capture = state == CLQ_CU_STREAM_CAPTURE_STATUS_NONE ? 0 : *capture + 1;
    return true;
}

const clq_launcher clq_cuda_launcher = {
    .name = "cuda",
    .loads_binaries = true,
    .forms_clusters = true,
    .open = open_link,
    .close = close_link,
    .allocate = allocate,
    .free = free_memory,
    .pin = pin,
    .unpin = unpin,
    .load = load,
    .unload = unload,
    .open_stream = open_stream,
    .close_stream = close_stream,
    .launch = launch,
    .copy = copy,
    .transfer = transfer,
    .mark = mark,
    .follow = follow,
    .flush = flush,
    .finish = finish,
    .read = read_memory,
    .wait = wait_for,
    .poll = poll_marker,
    .time = time_run,
    .retain_marker = retain_marker,
    .release_marker = release_marker,
    .begin_replay = begin_replay,
    .end_replay = end_replay,
    .replay = run_replay,
    .free_replay = free_replay,
};
