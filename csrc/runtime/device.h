/* What one device is and can do. Variants are chosen by features, never by a device's name. */
#ifndef CLQ_RUNTIME_DEVICE_H
#define CLQ_RUNTIME_DEVICE_H

#include "runtime/opencl.h"

typedef enum { CLQ_GPU, CLQ_CPU, CLQ_ACCELERATOR, CLQ_OTHER_KIND } clq_device_kind;
extern const char *const clq_device_kind_names[];

/* Bit i is named clq_feature_names[i]. */
enum {
    CLQ_FLOAT_SUBNORMALS = 1 << 0,
    CLQ_ROUNDED_DIVISION = 1 << 1,
    CLQ_HOST_MEMORY = 1 << 2, /* kernels can work on the host's arrays where they lie */
    CLQ_NVIDIA_DP4A = 1 << 3,
    CLQ_NVIDIA_MMA = 1 << 4,
    CLQ_NVIDIA_WGMMA = 1 << 5,
    CLQ_X86_AVX2 = 1 << 6,
    CLQ_X86_AVX512_VNNI = 1 << 7,
    CLQ_X86_AMX = 1 << 8,
    CLQ_ARM_BATCH_MODIFIER = 1 << 9, /* takes a workgroup batch size modifier */
    CLQ_ARM_MMUL = 1 << 10,
    CLQ_ARM_DOT8_ACC = 1 << 11,
    CLQ_ARM_DOT8 = 1 << 12,
    CLQ_INTEL_DPAS_8 = 1 << 13, /* on sub-groups of 8 items */
    CLQ_INTEL_DPAS_16 = 1 << 14,
    CLQ_AMD_SDOT4 = 1 << 15,
    CLQ_KHR_DOT = 1 << 16,
    CLQ_AARCH64_SDOT = 1 << 17,
    CLQ_X86_AVX512 = 1 << 18, /* with its byte and word instructions */
    CLQ_X86_AVX_VNNI = 1 << 19,
};
enum { CLQ_FEATURE_COUNT = 20 };
extern const char *const clq_feature_names[CLQ_FEATURE_COUNT];

typedef struct {
    const clq_opencl *cl;
    cl_platform_id platform;
    cl_device_id id;
    char name[256];
    char vendor[128];
    char driver_version[128];
    char platform_version[256];
    char target[32];
    clq_device_kind kind;
    unsigned features;
    int nvidia_capability;     /* 90 for sm_90; 0 for other vendors */
    bool has_callable_kernels; /* see runtime/direct.h */
    int compute_units;
    int max_group_size;
    int64_t memory;
    int64_t max_buffer;
    int64_t rank;      /* the highest usable one is the default device */
    const char *lacks; /* what the kernels need and it has not; NULL if it is usable */
} clq_device;

/* False if the device is not available. */
bool clq_device_describe(const clq_opencl *cl, cl_platform_id platform, cl_device_id id,
                         clq_device *device);

bool clq_is_nvidia(const clq_device *device);

/* Whether to go by CL_KERNEL_WORK_GROUP_SIZE. A CPU has no registers to share among a group's
 * items. NVIDIA's compiler fits a kernel's registers to the size that it requires.
 */
static inline bool clq_limits_groups_by_kernel(const clq_device *device) {
    return device->kind != CLQ_CPU && !(device->features & CLQ_NVIDIA_MMA);
}

#endif
