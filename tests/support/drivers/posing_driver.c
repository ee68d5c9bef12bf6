/* PoCL, posing as another vendor's device. If the variable POSE_<query, in hex> is set, it holds
 * the bytes of that device query's answer, in hex. It prints what clSetKernelExecInfo is given.
 * With POSE_KERNEL_GROUP, no kernel takes a work-group of more items than that. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cl_icd_dispatch honest, posing;
static cl_device_id first; /* if POSE_FIRST_ONLY is set, the other devices answer honestly */

static cl_int answer(cl_device_id device, cl_device_info query, size_t room, void *value,
                     size_t *size) {
    char variable[16];
    snprintf(variable, sizeof variable, "POSE_%X", query);
    const char *hex = getenv(variable);
    if (!hex || (getenv("POSE_FIRST_ONLY") && device != first)) return honest.clGetDeviceInfo(device, query, room, value, size);
    const size_t count = strlen(hex) / 2;
    if (size) *size = count;
    if (value && room < count) return CL_INVALID_VALUE;
    for (size_t i = 0; value && i < count; i++) sscanf(hex + 2 * i, "%2hhx", (cl_uchar *)value + i);
    return CL_SUCCESS;
}

static cl_int print_setting(cl_kernel kernel, cl_kernel_exec_info name, size_t size,
                            const void *value) {
    printf("%X=%d ", name, *(const cl_int *)value);
    return size == sizeof(cl_int) ? CL_SUCCESS : CL_INVALID_VALUE;
}

static size_t largest_group(void) {
    const char *limit = getenv("POSE_KERNEL_GROUP");
    return limit ? strtoul(limit, NULL, 10) : 1024;
}

static cl_int answer_of_kernel(cl_kernel kernel, cl_device_id device, cl_uint query, size_t room,
                               void *value, size_t *size) {
    const cl_int code = honest.clGetKernelWorkGroupInfo(kernel, device, query, room, value, size);
    if (query == CL_KERNEL_WORK_GROUP_SIZE && value) *(size_t *)value = largest_group();
    return code;
}

static cl_int enqueue(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                      const size_t *global, const size_t *local, cl_uint waits,
                      const cl_event *events, cl_event *event) {
    if (*local > largest_group()) return CL_INVALID_WORK_GROUP_SIZE;
    return honest.clEnqueueNDRangeKernel(queue, kernel, axes, offset, global, local, waits, events,
                                         event);
}

static cl_int list_platforms(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
    void *pocl = dlopen("libpocl.so.2", RTLD_LAZY);
    void *(*find)(const char *) = dlsym(pocl, "clGetExtensionFunctionAddress");
    const clIcdGetPlatformIDsKHR_fn list = find("clIcdGetPlatformIDsKHR");
    const cl_int code = list(room, platforms, count);
    if (code != CL_SUCCESS) return code;
    cl_icd_dispatch **table = (cl_icd_dispatch **)platforms[0];
    honest = posing = **table;
    honest.clGetDeviceIDs(platforms[0], CL_DEVICE_TYPE_ALL, 1, &first, NULL);
    posing.clGetDeviceInfo = answer;
    posing.clGetKernelWorkGroupInfo = answer_of_kernel;
    posing.clEnqueueNDRangeKernel = enqueue;
    posing.clSetKernelExecInfo = print_setting;
    *table = &posing;
    return CL_SUCCESS;
}

void *clGetExtensionFunctionAddress(const char *name) {
    return strcmp(name, "clIcdGetPlatformIDsKHR") == 0 ? list_platforms : NULL;
}
