/* What every kernel starts from: exact float steps, and the types that the host names. */
#pragma once

/* A fused multiply-add rounds once where the arithmetic promises twice. */
#pragma OPENCL FP_CONTRACT OFF

#define JOIN_EXPANDED(a, b) a##b
#define JOIN(a, b) JOIN_EXPANDED(a, b)

#define PLUS(a, b) ((a) + (b))

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#define PARTLY_UNROLLED _Pragma("unroll 16")
#define NOT_UNROLLED _Pragma("unroll 1")
#define ENTRY __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void

/* PoCL compiles a kernel three times over, but a function only once, if it asks nothing about its
 * group. So for groups of one item the kernel is a function, which common/entry.h calls. */
#if GROUP == 1 && defined(POCL_DEVICE_ADDRESS_BITS)
#define BODY_APART
#define KERNEL static __attribute__((noinline)) void
#define run(...) body(size_t group_id, size_t group_count, __VA_ARGS__)
#define get_group_id(axis) group_id
#define get_global_id(axis) group_id
#define get_num_groups(axis) group_count
#define get_local_id(axis) ((size_t)0)
#define barrier(fence)
#define __local
#else
#define KERNEL ENTRY
#endif

/* The host defines a type as dtype_ and its NumPy name. */
#define STORED(dtype) JOIN(dtype, _stored)
#define dtype_int8_stored char
#define dtype_uint8_stored uchar
#define dtype_int16_stored short
#define dtype_uint16_stored ushort
#define dtype_int32_stored int
#define dtype_uint32_stored uint
#define dtype_int64_stored long
#define dtype_uint64_stored ulong
#define dtype_float16_stored ushort
#define dtype_bfloat16_stored ushort
#define dtype_float32_stored float
#define dtype_float64_stored ulong
#define dtype_float8_e4m3fn_stored uchar
#define dtype_float8_e5m2_stored uchar
#define dtype_float8_e4m3fnuz_stored uchar
#define dtype_float8_e5m2fnuz_stored uchar
#define dtype_float8_e4m3_stored uchar
#define dtype_float8_e3m4_stored uchar
#define dtype_float8_e4m3b11fnuz_stored uchar
#define dtype_float6_e2m3fn_stored uchar
#define dtype_float6_e3m2fn_stored uchar
#define dtype_float4_e2m1fn_stored uchar
#define dtype_float8_e8m0fnu_stored uchar

#define IS_SIGNED(dtype) JOIN(dtype, _is_signed)
#define dtype_int8_is_signed 1
#define dtype_uint8_is_signed 0

/* A tensor is two arguments: a buffer, and the index of its first element. */
#define INPUT(type, name) __global const type *restrict name##_buffer, long name##_offset
#define OUTPUT(type, name) __global type *restrict name##_buffer, long name##_offset
#define COUNTER volatile __global uint *
#define TENSOR(name) (name##_buffer + name##_offset)

/* A scale, zero point or bias: an array, or one value that every index shares. */
typedef struct {
    __global const uchar *buffer; /* null if the value came as an argument */
    long place;                   /* a byte offset, or the bits of that value */
    long step;                    /* 1, or 0 for a single value */
} parameter;

#define PARAMETER(name) __global const uchar *restrict name##_buffer, long2 name##_place
#define PARAMETER_OF(name) make_parameter(name##_buffer, name##_place)

INLINE parameter make_parameter(__global const uchar *buffer, long2 place) {
    const parameter made = {buffer, place.x, place.y};
    return made;
}

#define VALUE_AT(type) JOIN(value_at_, type)
#define DEFINE_VALUE_AT(type, bits) \
    INLINE type value_at_##type(parameter values, long index) { \
        if (!values.buffer) return as_##type((bits)values.place); \
        return ((__global const type *)(values.buffer + values.place))[index * values.step]; \
    }
DEFINE_VALUE_AT(char, uchar)
DEFINE_VALUE_AT(uchar, uchar)
DEFINE_VALUE_AT(short, ushort)
DEFINE_VALUE_AT(ushort, ushort)
DEFINE_VALUE_AT(int, uint)
DEFINE_VALUE_AT(uint, uint)
DEFINE_VALUE_AT(float, uint)
DEFINE_VALUE_AT(long, ulong)
DEFINE_VALUE_AT(ulong, ulong)

/* For CPUs: one store, where PoCL's vstore would write bytes one by one. */
#define WRITE_ANYWHERE(vector, at, values) \
    do { \
        typedef struct __attribute__((packed)) { \
            vector lanes; \
        } unaligned; \
        ((__global unaligned *)(at))->lanes = (values); \
    } while (0)
