#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

#include "base/crew.h"
#include "base/size.h"
#include "base/system.h"
#include "runtime/vendor_queries.h"

const char *const clq_device_kind_names[] = {"gpu", "cpu", "accelerator", "other"};

const char *const clq_feature_names[CLQ_FEATURE_COUNT] = {
    "float_subnormals", "rounded_division", "host_memory",     "nvidia_dp4a",  "nvidia_mma",
    "nvidia_wgmma",     "x86_avx2",         "x86_avx512_vnni", "x86_amx",      "arm_batch_modifier",
    "arm_mmul",         "arm_dot8_acc",     "arm_dot8",        "intel_dpas_8", "intel_dpas_16",
    "amd_sdot4",        "khr_dot",          "aarch64_sdot",    "x86_avx512",   "x86_avx_vnni",
};

/* A query that the driver refuses reads as zero or as an empty string. */
static void query(const clq_device *device, cl_uint what, void *answer, size_t size) {
    if (device->cl->GetDeviceInfo(device->id, what, size, answer, NULL) != CLQ_CL_SUCCESS) {
        memset(answer, 0, size);
    }
}

static cl_uint query_uint(const clq_device *device, cl_uint what) {
    cl_uint answer;
    query(device, what, &answer, sizeof answer);
    return answer;
}

static cl_ulong query_ulong(const clq_device *device, cl_uint what) {
    cl_ulong answer;
    query(device, what, &answer, sizeof answer);
    return answer;
}

static bool answer_starts_with(const clq_device *device, cl_uint what, const char *start) {
    char answer[256];
    query(device, what, answer, sizeof answer);
    return strncmp(answer, start, strlen(start)) == 0;
}

/* False if the driver refuses the query, which does not count against the device. */
static bool denies(const clq_device *device, cl_uint what) {
    cl_uint answer;
    return device->cl->GetDeviceInfo(device->id, what, sizeof answer, &answer, NULL) ==
               CLQ_CL_SUCCESS &&
           !answer;
}

/* One extension's name may begin another's. */
static bool has_extension(const clq_device *device, const char *extension) {
    char extensions[16384];
    query(device, CLQ_CL_DEVICE_EXTENSIONS, extensions, sizeof extensions);
    for (const char *at = strstr(extensions, extension); at; at = strstr(at + 1, extension)) {
        const char next = at[strlen(extension)];
        if (next == ' ' || next == '\0') return true;
    }
    return false;
}

static clq_device_kind kind_of(cl_ulong type) {
    if (type & CLQ_CL_DEVICE_TYPE_GPU) return CLQ_GPU;
    if (type & CLQ_CL_DEVICE_TYPE_CPU) return CLQ_CPU;
    return type & CLQ_CL_DEVICE_TYPE_ACCELERATOR ? CLQ_ACCELERATOR : CLQ_OTHER_KIND;
}

static void describe_nvidia(clq_device *device) {
    const cl_uint capability = 10 * query_uint(device, CLQ_CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) +
                               query_uint(device, CLQ_CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV);
    snprintf(device->target, sizeof device->target, "sm_%u", capability);
    device->nvidia_capability = (int)capability;
    if (capability >= 61) device->features |= CLQ_NVIDIA_DP4A;
    if (capability >= 80) device->features |= CLQ_NVIDIA_MMA;
    if (capability == 90) device->features |= CLQ_NVIDIA_WGMMA;
}

bool clq_is_nvidia(const clq_device *device) { return strncmp(device->target, "sm_", 3) == 0; }

static void describe_arm(clq_device *device) {
    if (has_extension(device, "cl_arm_matrix_multiply")) device->features |= CLQ_ARM_MMUL;
    if (has_extension(device, "cl_arm_integer_dot_product_int8")) device->features |= CLQ_ARM_DOT8;
    if (has_extension(device, "cl_arm_integer_dot_product_accumulate_int8")) {
        device->features |= CLQ_ARM_DOT8_ACC;
    }
}

/* The matrix functions are defined for a device's smallest sub-group size alone. */
static void describe_intel(clq_device *device) {
    size_t sizes[16] = {0};
    query(device, CLQ_CL_DEVICE_SUB_GROUP_SIZES_INTEL, sizes, sizeof sizes);
    size_t smallest = sizes[0];
    for (int i = 1; i < CLQ_COUNT(sizes) && sizes[i]; i++) {
        if (sizes[i] < smallest) smallest = sizes[i];
    }
    if (smallest == 8) device->features |= CLQ_INTEL_DPAS_8;
    if (smallest == 16) device->features |= CLQ_INTEL_DPAS_16;
}

/* Within gfx9.0 and gfx10.1 it depends on the stepping, which no query gives. AMD's driver names a
 * device after its instruction set, as in "gfx906:xnack-". */
static bool has_amd_dot(const clq_device *device) {
    static const char *const steppings[] = {"gfx906", "gfx908", "gfx90a", "gfx1011", "gfx1012"};
    for (int i = 0; i < CLQ_COUNT(steppings); i++) {
        if (strncmp(device->name, steppings[i], strlen(steppings[i])) == 0) return true;
    }
    const cl_uint major = query_uint(device, CLQ_CL_DEVICE_GFXIP_MAJOR_AMD);
    const cl_uint minor = query_uint(device, CLQ_CL_DEVICE_GFXIP_MINOR_AMD);
    return (major == 9 && minor >= 4) || (major == 10 && minor >= 3) || major == 11 || major == 12;
}

/* A driver may list the extension and emulate it, more slowly than plain code. Clang does not
 * declare its functions for OpenCL C 1.2, so its kernels are built as 3.0. */
static bool has_fast_khr_dot(const clq_device *device) {
    if (!has_extension(device, "cl_khr_integer_dot_product")) return false;
    clq_dot_acceleration forms;
    query(device, CLQ_CL_DEVICE_INTEGER_DOT_PRODUCT_ACCELERATION_PROPERTIES_4x8BIT_PACKED_KHR,
          &forms, sizeof forms);
    return answer_starts_with(device, CLQ_CL_DEVICE_VERSION, "OpenCL 3.") &&
           forms.signed_accelerated && forms.unsigned_accelerated;
}

static void describe_extensions(clq_device *device) {
    describe_arm(device);
    if (has_extension(device, "cl_intel_subgroup_matrix_multiply_accumulate")) {
        describe_intel(device);
    }
    if (has_extension(device, "cl_amd_device_attribute_query") && has_amd_dot(device)) {
        device->features |= CLQ_AMD_SDOT4;
    }
    if (has_fast_khr_dot(device)) device->features |= CLQ_KHR_DOT;
}

/* PoCL takes inline assembly. It misnames new processors, so ask the processor itself. */
static void describe_cpu(clq_device *device, bool is_pocl) {
    snprintf(device->target, sizeof device->target, "%s", clq_cpu_architecture());
    if (query_uint(device, CLQ_CL_DEVICE_HOST_UNIFIED_MEMORY)) device->features |= CLQ_HOST_MEMORY;
    device->has_callable_kernels = is_pocl && CLQ_HAS_CREW;
    if (is_pocl && clq_cpu_has_avx2()) device->features |= CLQ_X86_AVX2;
    if (is_pocl && clq_cpu_has_avx512()) device->features |= CLQ_X86_AVX512;
    if (is_pocl && clq_cpu_has_avx_vnni()) device->features |= CLQ_X86_AVX_VNNI;
    if (is_pocl && clq_cpu_has_avx512_vnni()) device->features |= CLQ_X86_AVX512_VNNI;
    if (is_pocl && clq_cpu_enable_amx()) device->features |= CLQ_X86_AMX;
    if (is_pocl && clq_cpu_has_sdot()) device->features |= CLQ_AARCH64_SDOT;
}

static bool takes_batch_modifier(const clq_device *device) {
    return has_extension(device, "cl_arm_scheduling_controls") &&
           (query_ulong(device, CLQ_CL_DEVICE_SCHEDULING_CONTROLS_CAPABILITIES_ARM) &
            CLQ_CL_DEVICE_SCHEDULING_WORKGROUP_BATCH_SIZE_MODIFIER_ARM);
}

static const char *what_it_lacks(const clq_device *device, cl_ulong floats) {
    if (answer_starts_with(device, CLQ_CL_DEVICE_VERSION, "OpenCL 1.0") ||
        answer_starts_with(device, CLQ_CL_DEVICE_VERSION, "OpenCL 1.1")) {
        return "OpenCL 1.2";
    }
    if (denies(device, CLQ_CL_DEVICE_COMPILER_AVAILABLE)) return "a compiler";
    if (answer_starts_with(device, CLQ_CL_DEVICE_OPENCL_C_VERSION, "OpenCL C 1.0") ||
        answer_starts_with(device, CLQ_CL_DEVICE_OPENCL_C_VERSION, "OpenCL C 1.1")) {
        return "OpenCL C 1.2";
    }
    if (answer_starts_with(device, CLQ_CL_DEVICE_PROFILE, "EMBEDDED_PROFILE") &&
        !has_extension(device, "cles_khr_int64")) {
        return "64-bit integers";
    }
    if (denies(device, CLQ_CL_DEVICE_ENDIAN_LITTLE)) return "little-endian byte order";
    if (floats && !(floats & CLQ_CL_FP_ROUND_TO_NEAREST)) return "floats that round to nearest";
    return floats && !(floats & CLQ_CL_FP_INF_NAN) ? "infinities and NaNs" : NULL;
}

/* A GPU with its own memory, then any GPU, then a CPU; among equals, the most cycles a second. */
static int64_t rank_of(const clq_device *device) {
    int64_t tier = device->kind == CLQ_CPU;
    if (device->kind == CLQ_GPU) {
        tier = query_uint(device, CLQ_CL_DEVICE_HOST_UNIFIED_MEMORY) ? 2 : 3;
    }
    const int64_t megahertz = query_uint(device, CLQ_CL_DEVICE_MAX_CLOCK_FREQUENCY);
    return (tier << 48) + megahertz * device->compute_units;
}

bool clq_device_describe(const clq_opencl *cl, cl_platform_id platform, cl_device_id id,
                         clq_device *device) {
    *device = (clq_device){.cl = cl, .platform = platform, .id = id, .target = "generic"};
    query(device, CLQ_CL_DEVICE_NAME, device->name, sizeof device->name);
    query(device, CLQ_CL_DEVICE_VENDOR, device->vendor, sizeof device->vendor);
    query(device, CLQ_CL_DRIVER_VERSION, device->driver_version, sizeof device->driver_version);
    cl->GetPlatformInfo(platform, CLQ_CL_PLATFORM_VERSION, sizeof device->platform_version,
                        device->platform_version, NULL);
    size_t max_group_size;
    query(device, CLQ_CL_DEVICE_MAX_WORK_GROUP_SIZE, &max_group_size, sizeof max_group_size);
    device->max_group_size = (int)clq_max((int64_t)max_group_size, 1);
    device->compute_units = (int)clq_max(query_uint(device, CLQ_CL_DEVICE_MAX_COMPUTE_UNITS), 1);
    device->memory = (int64_t)query_ulong(device, CLQ_CL_DEVICE_GLOBAL_MEM_SIZE);
    device->max_buffer = (int64_t)query_ulong(device, CLQ_CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    device->kind = kind_of(query_ulong(device, CLQ_CL_DEVICE_TYPE));
    device->rank = rank_of(device);

    const cl_ulong floats = query_ulong(device, CLQ_CL_DEVICE_SINGLE_FP_CONFIG);
    device->lacks = what_it_lacks(device, floats);
    if (floats & CLQ_CL_FP_DENORM) device->features |= CLQ_FLOAT_SUBNORMALS;
    if (floats & CLQ_CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) device->features |= CLQ_ROUNDED_DIVISION;

    if (takes_batch_modifier(device)) device->features |= CLQ_ARM_BATCH_MODIFIER;
    describe_extensions(device);

    char platform_name[128] = "";
    cl->GetPlatformInfo(platform, CLQ_CL_PLATFORM_NAME, sizeof platform_name, platform_name, NULL);
    const bool is_pocl = strcmp(platform_name, "Portable Computing Language") == 0;
    if (device->kind == CLQ_CPU) describe_cpu(device, is_pocl);
    if (!is_pocl && has_extension(device, "cl_nv_device_attribute_query")) describe_nvidia(device);
    return query_uint(device, CLQ_CL_DEVICE_AVAILABLE) != 0;
}
