/* A launcher is the runtime's way to a device: it allocates, copies, loads a program, launches,
 * marks a place in a stream and waits for it. OpenCL is one everywhere. On NVIDIA the CUDA driver
 * is another, for the same kernels. The OpenCL driver compiles them for both.
 *
 * Any thread may call any function. OpenCL's `launch` needs a lock round it. */
#ifndef CLQ_RUNTIME_LAUNCHER_H
#define CLQ_RUNTIME_LAUNCHER_H

#include "base/host_copy.h"
#include "runtime/device.h"
#include "runtime/disk_cache.h"

/* Each stands for a handle of the launcher's own. */
typedef struct clq_memory_handle *clq_memory;
typedef struct clq_stream_handle *clq_stream; /* whose commands run in order */
typedef struct clq_marker_handle *clq_marker; /* over when a command is; counted by reference */
typedef struct clq_kernel_handle *clq_kernel;
typedef struct clq_replay_handle *clq_replay; /* launches and copies that are enqueued as one */

typedef struct clq_launcher clq_launcher;

/* One device, opened by one launcher. */
typedef struct {
    const clq_launcher *launcher;
    const clq_device *device;
    cl_context opencl; /* a launcher that only compiles in it opens it at the first build */
    void *state;       /* the launcher's own */
    struct {
        _Atomic clq_stream stream; /* NULL if there are to be none */
        _Atomic int64_t commands, over, calls;
    } direct; /* see runtime/direct.h */
} clq_link;

/* What new memory has to do with some of the host's. Only a device with CLQ_HOST_MEMORY borrows. */
typedef enum {
    CLQ_APART,
    CLQ_COPIES,
    CLQ_COPIES_TO_READ,
    CLQ_BORROWS,
    CLQ_BORROWS_TO_READ,
} clq_host_use;

typedef struct {
    clq_memory memory;
    int64_t offset, size;
} clq_range;

/* Host memory that a device can reach quickly. */
typedef struct {
    clq_memory memory;
    char *host;
} clq_pinning;

/* A compiled kernel file: a built program, or its binary if the launcher `loads_binaries`. */
typedef struct {
    cl_program program;
    clq_bytes binary;
} clq_compiled;

enum { CLQ_MAX_KERNEL_ARGUMENTS = 56 };

typedef struct {
    clq_kernel kernel;
    size_t global_size, local_size;
    int batch_modifier;
    bool is_short; /* so short that the launch may as well wait for it */
    int count;
    uint64_t buffers; /* a bit for each argument that is one */
    const unsigned char *sizes;
    /* For a buffer: its clq_memory, and then a number that no other buffer has ever had. */
    int64_t values[CLQ_MAX_KERNEL_ARGUMENTS][2];
} clq_dispatch;

/* Nanoseconds on the device's clock. */
typedef struct {
    uint64_t queued, submitted, started, ended;
} clq_times_of_run;

/* Of a wait or a poll. The last two set the status. After CLQ_UNKNOWN the work may still run. */
typedef enum { CLQ_OVER, CLQ_RUNNING, CLQ_UNKNOWN, CLQ_ABORTED } clq_progress;

/* A function that enqueues a command gives its marker too, unless that pointer is NULL. */
struct clq_launcher {
    const char *name;
    bool loads_binaries;
    bool forms_clusters; /* of work-groups, for a kernel that asks for them */
    /* Close a link even if it fails to open. */
    bool (*open)(clq_link *link, clq_status *status);
    void (*close)(clq_link *link);

    /* Memory may be freed while commands still use it. */
    clq_memory (*allocate)(clq_link *link, int64_t size, clq_host_use use, void *host,
                           clq_status *status);
    void (*free)(clq_link *link, clq_memory memory);
    /* `pin` may be tried again after a failure, and `unpin` follows it either way. */
    bool (*pin)(clq_link *link, clq_stream stream, int64_t size, clq_pinning *pinning,
                clq_status *status);
    void (*unpin)(clq_link *link, clq_stream stream, const clq_pinning *pinning);

    /* Takes over what was compiled. */
    clq_kernel (*load)(clq_link *link, clq_compiled *compiled, int *largest_group,
                       clq_status *status);
    void (*unload)(clq_link *link, clq_kernel kernel);

    clq_stream (*open_stream)(clq_link *link, bool timed, clq_status *status);
    void (*close_stream)(clq_link *link, clq_stream stream);
    bool (*launch)(clq_link *link, clq_stream stream, const clq_dispatch *dispatch,
                   clq_marker *marker, clq_status *status);
    bool (*copy)(clq_link *link, clq_stream stream, clq_range from, clq_range to,
                 clq_marker *marker, clq_status *status);
    /* Between the device and pinned memory. CLQ_GATHER is towards the device. */
    bool (*transfer)(clq_link *link, clq_stream stream, clq_direction direction, clq_range device,
                     char *pinned, clq_marker *marker, clq_status *status);
    bool (*mark)(clq_link *link, clq_stream stream, clq_marker *marker, clq_status *status);
    /* The stream's later commands wait for the marker. */
    bool (*follow)(clq_link *link, clq_stream stream, clq_marker marker, clq_status *status);
    /* Sends the commands so far to the device. */
    bool (*flush)(clq_link *link, clq_stream stream, clq_status *status);

    clq_progress (*finish)(clq_link *link, clq_stream stream, clq_status *status);
    /* Waits for the stream, and copies to any host memory. */
    clq_progress (*read)(clq_link *link, clq_stream stream, clq_range device, void *host,
                         clq_status *status);
    clq_progress (*wait)(clq_link *link, clq_marker marker, clq_status *status);
    clq_progress (*poll)(clq_link *link, clq_marker marker, clq_status *status);
    /* Of two launches or copies on a timed stream, which are over. */
    bool (*time)(clq_link *link, clq_marker first, clq_marker last, clq_times_of_run *times,
                 clq_status *status);
    bool (*retain_marker)(clq_link *link, clq_marker marker, clq_status *status);
    void (*release_marker)(clq_link *link, clq_marker marker);

    /* NULL if the launcher has no replays. The first gives a stream that records its launches and
     * copies instead of running them, and the second closes that stream, even if it fails. */
    clq_stream (*begin_replay)(clq_link *link, clq_status *status);
    clq_replay (*end_replay)(clq_link *link, clq_stream recorder, clq_status *status);
    /* It needs a lock round it. A replay may be freed while it still runs. */
    bool (*replay)(clq_link *link, clq_stream stream, clq_replay replay, clq_status *status);
    void (*free_replay)(clq_link *link, clq_replay replay);
};

#define CLQ_LAUNCHER(link, function, ...) (link)->launcher->function((link), __VA_ARGS__)

#endif
