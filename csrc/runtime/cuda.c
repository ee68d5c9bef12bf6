#include "runtime/cuda.h"

#include <string.h>

#include "base/system.h"

#ifdef _WIN32
static const char LIBRARY[] = "nvcuda.dll";
#else
static const char LIBRARY[] = "libcuda.so.1";
#endif

clq_cuda clq_cu;

bool clq_cuda_ok(clq_status *status, int code, const char *call) {
    if (code == CLQ_CUDA_SUCCESS) return true;
    const char *name = NULL;
    clq_cu.GetErrorName(code, &name);
    const bool memory = code == CLQ_CUDA_ERROR_OUT_OF_MEMORY;
    clq_status_set(status, memory ? CLQ_MEMORY_ERROR : CLQ_DEVICE_ERROR, "%s failed with %s (%d)",
                   call, name ? name : "a CUDA error", code);
    status->lacks_room = memory;
    return false;
}

static bool load(clq_status *status) {
    void *library = clq_library_open(LIBRARY);
    if (!library) {
        return clq_fail(status, CLQ_DEVICE_ERROR,
                        "the CUDA driver cannot be opened (%s). Install all of NVIDIA's driver",
                        clq_library_error());
    }
    const char *missing = NULL;
#define FIND(name, suffix, parameters) \
    clq_cu.name = (int(*) parameters)clq_library_function(library, "cu" #name #suffix); \
    if (!clq_cu.name) missing = "cu" #name #suffix;
    CLQ_CUDA_FUNCTIONS(FIND)
    if (missing) {
        return clq_fail(status, CLQ_DEVICE_ERROR,
                        "the CUDA driver lacks %s. Update it to one for CUDA 11.8 or later",
                        missing);
    }
    return CLQ_CUDA_CALL(status, Init, 0);
}

static bool load_once(clq_status *status) {
    static clq_mutex lock = CLQ_MUTEX_INITIALIZER;
    static bool is_loaded;
    clq_lock(&lock);
    is_loaded = is_loaded || load(status);
    const bool ok = is_loaded;
    clq_unlock(&lock);
    return ok;
}

bool clq_cuda_find(const clq_device *device, int *ordinal, clq_status *status) {
    if (!clq_is_nvidia(device))
        return clq_fail(status, CLQ_DEVICE_ERROR, "%s is not a GPU of NVIDIA's", device->name);
    unsigned char wanted[16], found[16];
    int count, handle;
    if (!CLQ_CALL(status, device->cl, GetDeviceInfo, device->id, CLQ_CL_DEVICE_UUID_KHR,
                  sizeof wanted, wanted, NULL) ||
        !load_once(status) || !CLQ_CUDA_CALL(status, DeviceGetCount, &count)) {
        return false;
    }
    for (*ordinal = 0; *ordinal < count; ++*ordinal) {
        if (!CLQ_CUDA_CALL(status, DeviceGet, &handle, *ordinal) ||
            !CLQ_CUDA_CALL(status, DeviceGetUuid, found, handle)) {
            return false;
        }
        if (memcmp(wanted, found, sizeof wanted) == 0) return true;
    }
    return clq_fail(status, CLQ_DEVICE_ERROR,
                    "the CUDA driver does not list %s. Check CUDA_VISIBLE_DEVICES", device->name);
}
