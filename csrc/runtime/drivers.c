#include "runtime/drivers.h"

#include <stdatomic.h>
#include <string.h>

#include "base/size.h"
#include "base/system.h"
#include "runtime/journal.h"

enum { MAX_PLATFORMS = 32, MAX_DEVICES = 64 };

static const char *const LOADERS[] = {
    NULL, /* the process itself, where a tool such as Oclgrind has been preloaded */
    "libOpenCL.so.1",
    "libOpenCL.so",
    "/System/Library/Frameworks/OpenCL.framework/OpenCL",
    "OpenCL.dll",
};

/* Containers often hold a driver without the .icd file that would tell the loader of it. */
static const char *const WELL_KNOWN_GPU_DRIVERS[] = {
    "libnvidia-opencl.so.1",
    "/usr/local/nvidia/lib64/libnvidia-opencl.so.1",
    "libamdocl64.so",
    "/opt/rocm/lib/libamdocl64.so",
    "/usr/lib/x86_64-linux-gnu/intel-opencl/libigdrcl.so",
    "libmali.so",
    NULL,
};
static const char *const WELL_KNOWN_CPU_DRIVERS[] = {"libpocl.so.2", NULL};

typedef cl_int (*list_platforms_function)(cl_uint, cl_platform_id *, cl_uint *);

static struct {
    clq_mutex lock;
    bool loaded;
    int platform_count;
    cl_platform_id platforms[MAX_PLATFORMS];
    clq_opencl functions[MAX_PLATFORMS];
    int device_count;
    clq_device devices[MAX_DEVICES];
} found = {.lock = CLQ_MUTEX_INITIALIZER};

static bool is_known(cl_platform_id platform) {
    for (int i = 0; i < found.platform_count; i++) {
        if (found.platforms[i] == platform) return true;
    }
    return false;
}

static void add_platform(cl_platform_id platform, const clq_opencl *functions) {
    clq_journal_note("platform", is_known(platform) ? "known" : "new", NULL);
    if (is_known(platform) || found.platform_count == MAX_PLATFORMS) return;
    clq_opencl *cl = &found.functions[found.platform_count];
    *cl = *functions;
    found.platforms[found.platform_count++] = platform;

    const cl_ulong every_type = 0xFFFFFFFF;
    cl_device_id ids[MAX_DEVICES];
    cl_uint count = 0;
    if (cl->GetDeviceIDs(platform, every_type, MAX_DEVICES, ids, &count) != CLQ_CL_SUCCESS) return;
    for (cl_uint i = 0; i < count && i < MAX_DEVICES && found.device_count < MAX_DEVICES; i++) {
        if (clq_device_describe(cl, platform, ids[i], &found.devices[found.device_count])) {
            clq_journal_note("device", found.devices[found.device_count].name, NULL);
            found.device_count++;
        }
    }
}

static int list_platforms(list_platforms_function list, cl_platform_id *platforms) {
    cl_uint count = 0;
    if (list) clq_journal_note("listing", NULL, NULL);
    if (!list || list(MAX_PLATFORMS, platforms, &count) != CLQ_CL_SUCCESS) return 0;
    return (int)clq_min(count, MAX_PLATFORMS);
}

static void *open_library(const char *role, const char *name) {
    clq_journal_note(role, name, NULL);
    void *library = clq_library_open(name);
    if (!library) clq_journal_note("unloadable", name, clq_library_error());
    return library;
}

static bool open_loader(const char *name) {
    void *library = open_library("loader", name);
    if (!library) return false;
    clq_opencl cl;
#define LOOK_UP(slot, result, name, parameters) \
    cl.name = (result(*) parameters)clq_library_function(library, "cl" #name);
#define REQUIRE(slot, result, name, parameters) \
    LOOK_UP(slot, result, name, parameters) \
    if (!cl.name) return false;
    CLQ_OPENCL_FUNCTIONS(REQUIRE)
    CLQ_OPENCL_LATER_FUNCTIONS(LOOK_UP)
    cl_platform_id platforms[MAX_PLATFORMS];
    const int count = list_platforms(
        (list_platforms_function)clq_library_function(library, "clGetPlatformIDs"), platforms);
    for (int i = 0; i < count; i++) add_platform(platforms[i], &cl);
    return true;
}

static bool is_later_than_1_2(const clq_opencl *cl, cl_platform_id platform) {
    char version[256] = "";
    cl->GetPlatformInfo(platform, CLQ_CL_PLATFORM_VERSION, sizeof version, version, NULL);
    return strcmp(version, "OpenCL 2") > 0;
}

/* Does what a loader does: under cl_khr_icd every handle starts with its driver's function table.
 */
static void open_driver(const char *name) {
    void *library = open_library("driver", name);
    if (!library) return;
    clq_function (*find)(const char *) = (clq_function (*)(const char *))clq_library_function(
        library, "clGetExtensionFunctionAddress");
    if (!find) return;
    cl_platform_id platforms[MAX_PLATFORMS];
    const int count =
        list_platforms((list_platforms_function)find("clIcdGetPlatformIDsKHR"), platforms);
    for (int i = 0; i < count; i++) {
        const clq_function *table = *(const clq_function *const *)platforms[i];
        clq_opencl cl = {0};
#define TAKE(slot, result, name, parameters) cl.name = (result(*) parameters)table[slot];
        CLQ_OPENCL_FUNCTIONS(TAKE)
        if (is_later_than_1_2(&cl, platforms[i])) {
            CLQ_OPENCL_LATER_FUNCTIONS(TAKE)
        }
        add_platform(platforms[i], &cl);
    }
}

static bool has_usable_cpu(void) {
    for (int i = 0; i < found.device_count; i++) {
        if (found.devices[i].kind == CLQ_CPU && !found.devices[i].lacks) return true;
    }
    return false;
}

static void open_drivers(const char *const *names) {
    for (; *names; names++) open_driver(*names);
}

/* Two copies of PoCL, each with its own LLVM, are unsafe in one process. */
static void open_spare_drivers(const char *const *names) {
    for (; *names && !has_usable_cpu(); names++) open_driver(*names);
}

static void search_everywhere(void *argument) {
    const clq_driver_search *search = argument;
    if (search->search_system) {
        for (int i = 0; i < CLQ_COUNT(LOADERS); i++) {
            if (open_loader(LOADERS[i])) break;
        }
        open_drivers(WELL_KNOWN_GPU_DRIVERS);
    }
    open_drivers(search->drivers);
    if (search->search_system) open_spare_drivers(WELL_KNOWN_CPU_DRIVERS);
    open_spare_drivers(search->spare_drivers);
}

bool clq_drivers_load(const clq_driver_search *search, clq_status *status) {
    if (!clq_drivers_usable(status)) return false;
    clq_lock(&found.lock);
    if (!found.loaded) {
        clq_driver_search argument = *search;
        clq_watch_for_fork();
        clq_keeping_signal_handlers(search_everywhere, &argument);
        found.loaded = true;
    }
    clq_unlock(&found.lock);
    return true;
}

int clq_device_count(void) { return found.device_count; }

const clq_device *clq_device_at(int index) { return &found.devices[index]; }

static atomic_bool given_up;

void clq_drivers_give_up(void) { given_up = true; }

bool clq_drivers_are_given_up(void) { return given_up || clq_was_forked(); }

bool clq_drivers_usable(clq_status *status) {
    if (!clq_was_forked()) return true;
    return clq_fail(status, CLQ_DEVICE_ERROR,
                    "this process was forked after its parent loaded OpenCL, and drivers do not "
                    "survive a fork. Start workers with multiprocessing.get_context(\"spawn\")");
}
