/* The device queries, beyond those in opencl.h, that find what a device lacks or a vendor adds.
 * tests/runtime/test_opencl_declarations.py checks them against Khronos's headers. */
#ifndef CLQ_RUNTIME_VENDOR_QUERIES_H
#define CLQ_RUNTIME_VENDOR_QUERIES_H

#include "runtime/opencl.h"

/* clang-format off */
#define CLQ_VENDOR_CONSTANTS(X) \
    X(DEVICE_ENDIAN_LITTLE, 0x1026) \
    X(DEVICE_COMPILER_AVAILABLE, 0x1028) \
    X(DEVICE_PROFILE, 0x102E) \
    X(DEVICE_VERSION, 0x102F) \
    X(DEVICE_OPENCL_C_VERSION, 0x103D) \
    X(FP_INF_NAN, 2) \
    X(FP_ROUND_TO_NEAREST, 4) \
    X(DEVICE_INTEGER_DOT_PRODUCT_ACCELERATION_PROPERTIES_4x8BIT_PACKED_KHR, 0x1075) \
    X(DEVICE_GFXIP_MAJOR_AMD, 0x404A) \
    X(DEVICE_GFXIP_MINOR_AMD, 0x404B) \
    X(DEVICE_SUB_GROUP_SIZES_INTEL, 0x4108)
/* clang-format on */

enum { CLQ_VENDOR_CONSTANTS(CLQ_DECLARE_CONSTANT) };

/* cl_device_integer_dot_product_acceleration_properties_khr */
typedef struct {
    cl_uint signed_accelerated, unsigned_accelerated;
    cl_uint other_forms[4];
} clq_dot_acceleration;

#endif
