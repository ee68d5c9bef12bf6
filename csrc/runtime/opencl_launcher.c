#include "runtime/opencl_launcher.h"

#include <stdlib.h>
#include <string.h>

#include "base/crew.h"
#include "base/size.h"
#include "runtime/direct.h"

#define CL(link) ((link)->device->cl)
#define CALL(name, ...) CLQ_CALL(status, CL(link), name, __VA_ARGS__)
#define QUEUE ((cl_command_queue)stream)

typedef struct {
    cl_program program;
    cl_kernel kernel;
    bool was_asked;
    uint64_t answer; /* where a callable kernel writes its entry's address */
    clq_entry_point entry;
    /* As last set on the kernel. */
    cl_int batch_modifier;
    int arguments_set;
    int64_t arguments[CLQ_MAX_KERNEL_ARGUMENTS][2];
} opencl_kernel;

bool clq_opencl_open(clq_link *link, clq_status *status) {
    if (link->opencl) return true;
    const intptr_t properties[] = {CLQ_CL_CONTEXT_PLATFORM, (intptr_t)link->device->platform, 0};
    cl_int code;
    link->opencl = CL(link)->CreateContext(properties, 1, &link->device->id, NULL, NULL, &code);
    return clq_opencl_ok(status, code, "clCreateContext");
}

void clq_opencl_close(clq_link *link) {
    if (link->opencl) CL(link)->ReleaseContext(link->opencl);
}

static clq_memory create_buffer(const clq_link *link, cl_ulong flags, int64_t size, void *host,
                                clq_status *status) {
    cl_int code;
    cl_mem memory = CL(link)->CreateBuffer(link->opencl, flags, (size_t)size, host, &code);
    if (clq_opencl_ok(status, code, "clCreateBuffer")) return (clq_memory)memory;
    if (code == CLQ_CL_OUT_OF_RESOURCES) status->lacks_room = true;
    return NULL;
}

static clq_memory allocate(clq_link *link, int64_t size, clq_host_use use, void *host,
                           clq_status *status) {
    static const cl_ulong FLAGS[] = {
        [CLQ_APART] = CLQ_CL_MEM_READ_WRITE,
        [CLQ_COPIES] = CLQ_CL_MEM_READ_WRITE | CLQ_CL_MEM_COPY_HOST_PTR,
        [CLQ_COPIES_TO_READ] = CLQ_CL_MEM_READ_ONLY | CLQ_CL_MEM_COPY_HOST_PTR,
        [CLQ_BORROWS] = CLQ_CL_MEM_READ_WRITE | CLQ_CL_MEM_USE_HOST_PTR,
        [CLQ_BORROWS_TO_READ] = CLQ_CL_MEM_READ_ONLY | CLQ_CL_MEM_USE_HOST_PTR,
    };
    if (use >= CLQ_BORROWS || !link->device->has_callable_kernels)
        return create_buffer(link, FLAGS[use], size, host, status);
    const cl_ulong access = FLAGS[use] & ~(cl_ulong)CLQ_CL_MEM_COPY_HOST_PTR;
    return (clq_memory)clq_direct_allocate(link, access, size, host, status);
}

static void free_memory(clq_link *link, clq_memory memory) {
    CL(link)->ReleaseMemObject((cl_mem)memory);
}

static char *map(const clq_link *link, clq_stream stream, cl_ulong access, clq_range range,
                 bool waits, clq_status *status) {
    cl_int code;
    char *host =
        CL(link)->EnqueueMapBuffer(QUEUE, (cl_mem)range.memory, waits, access, (size_t)range.offset,
                                   (size_t)range.size, 0, NULL, NULL, &code);
    return clq_opencl_ok(status, code, "clEnqueueMapBuffer") ? host : NULL;
}

char *clq_opencl_map(const clq_link *link, clq_stream stream, clq_direction direction,
                     clq_range range, bool waits, clq_status *status) {
    const cl_ulong access = direction == CLQ_GATHER ? CLQ_CL_MAP_WRITE : CLQ_CL_MAP_READ;
    return map(link, stream, access, range, waits, status);
}

/* A buffer that stays mapped is never freed, hence the second try. */
bool clq_opencl_unmap(const clq_link *link, clq_stream stream, clq_memory memory, char *host,
                      clq_status *status) {
    cl_mem mapped = (cl_mem)memory;
    return CL(link)->EnqueueUnmapMemObject(QUEUE, mapped, host, 0, NULL, NULL) == CLQ_CL_SUCCESS ||
           CALL(EnqueueUnmapMemObject, QUEUE, mapped, host, 0, NULL, NULL);
}

static bool pin(clq_link *link, clq_stream stream, int64_t size, clq_pinning *pinning,
                clq_status *status) {
    if (!pinning->memory)
        pinning->memory = create_buffer(link, CLQ_CL_MEM_ALLOC_HOST_PTR, size, NULL, status);
    if (!pinning->memory) return false;
    pinning->host = map(link, stream, CLQ_CL_MAP_READ | CLQ_CL_MAP_WRITE,
                        (clq_range){pinning->memory, 0, size}, true, status);
    return pinning->host != NULL;
}

static void unpin(clq_link *link, clq_stream stream, const clq_pinning *pinning) {
    clq_status ignored = {0};
    if (pinning->host) {
        clq_opencl_unmap(link, stream, pinning->memory, pinning->host, &ignored);
        CL(link)->Finish(QUEUE);
    }
    if (pinning->memory) free_memory(link, pinning->memory);
}

static void unload(clq_link *link, clq_kernel kernel) {
    opencl_kernel *own = (opencl_kernel *)kernel;
    clq_entry_point_release(&own->entry);
    if (own->kernel) CL(link)->ReleaseKernel(own->kernel);
    CL(link)->ReleaseProgram(own->program);
    if (!own->was_asked || own->answer) free(own); /* or else the answer may yet be written */
}

static clq_kernel load(clq_link *link, clq_compiled *compiled, int *largest_group,
                       clq_status *status) {
    opencl_kernel *own = calloc(1, sizeof *own);
    if (!own) {
        CL(link)->ReleaseProgram(compiled->program);
        (void)clq_out_of_memory(status);
        return NULL;
    }
    cl_int code;
    size_t largest = (size_t)link->device->max_group_size;
    own->program = compiled->program;
    own->kernel = CL(link)->CreateKernel(own->program, "run", &code);
    if (!clq_opencl_ok(status, code, "clCreateKernel") ||
        (clq_limits_groups_by_kernel(link->device) &&
         !CALL(GetKernelWorkGroupInfo, own->kernel, link->device->id, CLQ_CL_KERNEL_WORK_GROUP_SIZE,
               sizeof largest, &largest, NULL))) {
        unload(link, (clq_kernel)own);
        return NULL;
    }
    *largest_group = (int)clq_max((int64_t)largest, 1);
    return (clq_kernel)own;
}

static clq_stream open_stream(clq_link *link, bool timed, clq_status *status) {
    cl_int code;
    cl_command_queue queue = CL(link)->CreateCommandQueue(
        link->opencl, link->device->id, timed ? CLQ_CL_QUEUE_PROFILING_ENABLE : 0, &code);
    return clq_opencl_ok(status, code, "clCreateCommandQueue") ? (clq_stream)queue : NULL;
}

static void close_stream(clq_link *link, clq_stream stream) {
    CL(link)->ReleaseCommandQueue(QUEUE);
}

/* The modifier belongs to the kernel, which plans share. */
static bool set_batch_modifier(const clq_link *link, opencl_kernel *own, cl_int modifier,
                               clq_status *status) {
    if (own->batch_modifier == modifier) return true;
    if (!CL(link)->SetKernelExecInfo) {
        return clq_fail(status, CLQ_DEVICE_ERROR,
                        "the OpenCL loader lacks clSetKernelExecInfo. Leave wbsm_hint at 0");
    }
    if (!CALL(SetKernelExecInfo, own->kernel,
              CLQ_CL_KERNEL_EXEC_INFO_WORKGROUP_BATCH_SIZE_MODIFIER_ARM, sizeof modifier,
              &modifier)) {
        return false;
    }
    own->batch_modifier = modifier;
    return true;
}

/* A kernel keeps its arguments, so those that it has are not set again. */
static bool set_arguments(const clq_link *link, opencl_kernel *own, const clq_dispatch *dispatch,
                          clq_status *status) {
    for (int i = 0; i < dispatch->count; i++) {
        const int64_t *value = dispatch->values[i];
        if (i < own->arguments_set && !memcmp(own->arguments[i], value, sizeof *own->arguments))
            continue;
        if (!CALL(SetKernelArg, own->kernel, (cl_uint)i, dispatch->sizes[i], value)) {
            own->arguments_set = 0;
            return false;
        }
        memcpy(own->arguments[i], value, sizeof *own->arguments);
    }
    own->arguments_set = dispatch->count;
    return true;
}

static bool is_callable(const clq_link *link, const clq_dispatch *dispatch) {
    return link->device->has_callable_kernels && dispatch->local_size == 1;
}

/* `place` is the last argument of a callable kernel. */
static bool enqueue_kernel(clq_link *link, clq_stream stream, const clq_dispatch *dispatch,
                           uint64_t place, clq_marker *marker, clq_status *status) {
    opencl_kernel *own = (opencl_kernel *)dispatch->kernel;
    const size_t *global_size = place ? &dispatch->local_size : &dispatch->global_size;
    return set_batch_modifier(link, own, dispatch->batch_modifier, status) &&
           set_arguments(link, own, dispatch, status) &&
           (!is_callable(link, dispatch) ||
            CALL(SetKernelArg, own->kernel, (cl_uint)dispatch->count, sizeof place, &place)) &&
           CALL(EnqueueNDRangeKernel, QUEUE, own->kernel, 1, NULL, global_size,
                &dispatch->local_size, 0, NULL, (cl_event *)marker);
}

static bool ask_for_entry(clq_link *link, clq_stream stream, const clq_dispatch *dispatch,
                          clq_status *status) {
    opencl_kernel *own = (opencl_kernel *)dispatch->kernel;
    own->was_asked = enqueue_kernel(link, stream, dispatch, (uintptr_t)&own->answer, NULL, status);
    if (!own->was_asked || !CALL(Finish, QUEUE)) return false;
    own->entry = clq_entry_point_hold(own->answer, dispatch);
    return true;
}

static bool launch(clq_link *link, clq_stream stream, const clq_dispatch *dispatch,
                   clq_marker *marker, clq_status *status) {
    opencl_kernel *own = (opencl_kernel *)dispatch->kernel;
    if (is_callable(link, dispatch) && dispatch->is_short && !marker &&
        clq_direct_is_idle(link, stream) && clq_crew_may_lead()) {
        if (!own->was_asked && !ask_for_entry(link, stream, dispatch, status)) return false;
        if (own->entry.function && clq_direct_call(link, &own->entry, dispatch)) return true;
    }
    const bool ok = enqueue_kernel(link, stream, dispatch, 0, marker, status);
    clq_direct_note_command(link, stream);
    return ok;
}

static bool copy(clq_link *link, clq_stream stream, clq_range from, clq_range to,
                 clq_marker *marker, clq_status *status) {
    enum { SHORT_COPY = 4 << 20 };
    const bool is_short = !marker && from.size <= SHORT_COPY;
    const char *source = is_short ? clq_direct_address(link, stream, from) : NULL;
    char *destination = source ? clq_direct_address(link, stream, to) : NULL;
    if (destination) {
        memmove(destination, source, (size_t)from.size);
        return true;
    }
    const bool ok =
        CALL(EnqueueCopyBuffer, QUEUE, (cl_mem)from.memory, (cl_mem)to.memory, (size_t)from.offset,
             (size_t)to.offset, (size_t)from.size, 0, NULL, (cl_event *)marker);
    clq_direct_note_command(link, stream);
    return ok;
}

static bool transfer(clq_link *link, clq_stream stream, clq_direction direction, clq_range device,
                     char *pinned, clq_marker *marker, clq_status *status) {
    cl_mem memory = (cl_mem)device.memory;
    const size_t offset = (size_t)device.offset, size = (size_t)device.size;
    cl_event *done = (cl_event *)marker;
    return direction == CLQ_GATHER
               ? CALL(EnqueueWriteBuffer, QUEUE, memory, false, offset, size, pinned, 0, NULL, done)
               : CALL(EnqueueReadBuffer, QUEUE, memory, false, offset, size, pinned, 0, NULL, done);
}

static bool mark(clq_link *link, clq_stream stream, clq_marker *marker, clq_status *status) {
    return CALL(EnqueueMarkerWithWaitList, QUEUE, 0, NULL, (cl_event *)marker);
}

static bool follow(clq_link *link, clq_stream stream, clq_marker marker, clq_status *status) {
    const bool ok = CALL(EnqueueBarrierWithWaitList, QUEUE, 1, &(cl_event){(cl_event)marker}, NULL);
    clq_direct_note_command(link, stream);
    return ok;
}

static bool flush(clq_link *link, clq_stream stream, clq_status *status) {
    return CALL(Flush, QUEUE);
}

static clq_progress progress_of(cl_int code, const char *call, clq_status *status) {
    if (clq_opencl_ok(status, code, call)) return CLQ_OVER;
    return code == CLQ_CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST ? CLQ_ABORTED : CLQ_UNKNOWN;
}

#define WAIT(name, ...) progress_of(CL(link)->name(__VA_ARGS__), "cl" #name, status)

static clq_progress finish(clq_link *link, clq_stream stream, clq_status *status) {
    const int64_t so_far = clq_direct_commands_so_far(link);
    const clq_progress progress = WAIT(Finish, QUEUE);
    if (progress == CLQ_OVER) clq_direct_note_over(link, stream, so_far);
    return progress;
}

static clq_progress read_memory(clq_link *link, clq_stream stream, clq_range device, void *host,
                                clq_status *status) {
    const char *bytes = clq_direct_address(link, stream, device);
    if (bytes) {
        memcpy(host, bytes, (size_t)device.size);
        return CLQ_OVER;
    }
    return WAIT(EnqueueReadBuffer, QUEUE, (cl_mem)device.memory, true, (size_t)device.offset,
                (size_t)device.size, host, 0, NULL, NULL);
}

static clq_progress wait_for(clq_link *link, clq_marker marker, clq_status *status) {
    return WAIT(WaitForEvents, 1, &(cl_event){(cl_event)marker});
}

static clq_progress poll_marker(clq_link *link, clq_marker marker, clq_status *status) {
    cl_int state;
    if (!CALL(GetEventInfo, (cl_event)marker, CLQ_CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state,
              &state, NULL)) {
        return CLQ_UNKNOWN;
    }
    if (state > CLQ_CL_COMPLETE) return CLQ_RUNNING;
    return clq_opencl_ok(status, state, "a command") ? CLQ_OVER : CLQ_ABORTED;
}

#define READ_CLOCK(marker, which, time) \
    CALL(GetEventProfilingInfo, (cl_event)(marker), CLQ_CL_PROFILING_COMMAND_##which, \
         sizeof(time), &(time), NULL)

static bool time_run(clq_link *link, clq_marker first, clq_marker last, clq_times_of_run *times,
                     clq_status *status) {
    return READ_CLOCK(first, QUEUED, times->queued) &&
           READ_CLOCK(first, SUBMIT, times->submitted) &&
           READ_CLOCK(first, START, times->started) && READ_CLOCK(last, END, times->ended);
}

static bool retain_marker(clq_link *link, clq_marker marker, clq_status *status) {
    return CALL(RetainEvent, (cl_event)marker);
}

static void release_marker(clq_link *link, clq_marker marker) {
    CL(link)->ReleaseEvent((cl_event)marker);
}

const clq_launcher clq_opencl_launcher = {
    .name = "opencl",
    .open = clq_opencl_open,
    .close = clq_opencl_close,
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
};
