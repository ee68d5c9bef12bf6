/* Vectors of LANES elements, and loads and stores of up to that many from any address.
 * Lanes beyond `count` load as zero and are not stored. */
#pragma once
#include "common/types.h"

#define VECTOR(type) JOIN(type, LANES)
#define CONVERT(type) JOIN(convert_, VECTOR(type))
#define AS(type) JOIN(as_, VECTOR(type))
#define VLOAD JOIN(vload, LANES)
#define VSTORE JOIN(vstore, LANES)

typedef VECTOR(int) intv;
typedef VECTOR(uint) uintv;
typedef VECTOR(long) longv;
typedef VECTOR(float) floatv;

/* A CPU loads a vector from anywhere. A GPU does so in one access only from an aligned address
 * through a vector pointer, and keeps a private array in registers only if its loop is unrolled. */
#if ON_CPU
#define IS_WHOLE(type, at, count) ((count) >= LANES)
#define READ_WHOLE(type, at) VLOAD(0, at)
#define WRITE_WHOLE(type, at, values) WRITE_ANYWHERE(VECTOR(type), at, values)
#define FOR_EACH_LANE(lane) NOT_UNROLLED for (int lane = 0; lane < LANES; lane++)
#else
#define IS_WHOLE(type, at, count) ((count) >= LANES && (size_t)(at) % sizeof(VECTOR(type)) == 0)
#define READ_WHOLE(type, at) (*(__global const VECTOR(type) *)(at))
#define WRITE_WHOLE(type, at, values) (*(__global VECTOR(type) *)(at) = (values))
#define FOR_EACH_LANE(lane) UNROLLED for (int lane = 0; lane < LANES; lane++)
#endif

#define READ(type) JOIN(read_, type)
#define WRITE(type) JOIN(write_, type)
#define VALUES_AT(type) JOIN(values_at_, type)
#define DEFINE_ACCESS(type) \
    INLINE VECTOR(type) read_##type(__global const type *at, long count) { \
        if (IS_WHOLE(type, at, count)) return READ_WHOLE(type, at); \
        type lanes[LANES]; \
        FOR_EACH_LANE (lane) lanes[lane] = lane < count ? at[lane] : (type)0; \
        return VLOAD(0, lanes); \
    } \
    INLINE void write_##type(__global type *at, long count, VECTOR(type) values) { \
        if (IS_WHOLE(type, at, count)) { \
            WRITE_WHOLE(type, at, values); \
            return; \
        } \
        type lanes[LANES]; \
        VSTORE(values, 0, lanes); \
        FOR_EACH_LANE (lane) { \
            if (lane < count) at[lane] = lanes[lane]; \
        } \
    } \
    INLINE VECTOR(type) values_at_##type(parameter values, long index, long count) { \
        if (!values.step) return (VECTOR(type))(value_at_##type(values, 0)); \
        return read_##type((__global const type *)(values.buffer + values.place) + index, count); \
    }
DEFINE_ACCESS(char)
DEFINE_ACCESS(uchar)
DEFINE_ACCESS(short)
DEFINE_ACCESS(ushort)
DEFINE_ACCESS(int)
DEFINE_ACCESS(long)
DEFINE_ACCESS(float)

/* Whatever they are stored as, integers are worked on as int and floats as float. */
#define LOAD_CODES(dtype, at, count) CONVERT(int)(READ(STORED(dtype))(at, count))
#define STORE_CODES(dtype, at, count, codes) \
    WRITE(STORED(dtype))(at, count, CONVERT(STORED(dtype))(codes))
#define WIDEN(dtype) JOIN(widen_, dtype)
#define NARROW(dtype) JOIN(narrow_, dtype)
#define LOAD_FLOATS(dtype, at, count) WIDEN(dtype)(READ(STORED(dtype))(at, count))
#define STORE_FLOATS(dtype, at, count, floats) \
    WRITE(STORED(dtype))(at, count, NARROW(dtype)(floats))

#define WIDEN_ONE(dtype) JOIN(widen_one_, dtype)
INLINE float widen_one_dtype_float32(float stored) { return stored; }
INLINE float widen_one_dtype_float16(ushort stored) { return vload_half(0, (const half *)&stored); }
INLINE float widen_one_dtype_bfloat16(ushort stored) { return as_float((uint)stored << 16); }

INLINE floatv widen_dtype_float32(floatv stored) { return stored; }
INLINE floatv narrow_dtype_float32(floatv floats) { return floats; }

#if ON_CPU && LANES == 16 && defined(__F16C__) /* PoCL's function moves the lanes in fours */
#include "arch/x86/f16c.h"
INLINE floatv widen_dtype_float16(VECTOR(ushort) stored) {
    return (floatv)(vcvtph2ps(stored.lo), vcvtph2ps(stored.hi));
}
#else
INLINE floatv widen_dtype_float16(VECTOR(ushort) stored) {
    return JOIN(vload_half, LANES)(0, (const half *)&stored);
}
#endif

#ifdef ON_AMPERE /* its compiler would take the pairs apart first */
INLINE floatv widen_dtype_bfloat16(VECTOR(ushort) stored) {
    const union {
        VECTOR(ushort) all;
        uint pairs[LANES / 2];
    } bits = {stored};
    uint lanes[LANES];
    UNROLLED for (int i = 0; i < LANES; i++)
        lanes[i] = i % 2 ? bits.pairs[i / 2] & 0xffff0000u : bits.pairs[i / 2] << 16;
    return AS(float)(VLOAD(0, lanes));
}
#else
INLINE floatv widen_dtype_bfloat16(VECTOR(ushort) stored) {
    return AS(float)(CONVERT(uint)(stored) << 16);
}
#endif

#ifdef ON_AMPERE /* or a later chip, which rounds a pair in one instruction */
#include "arch/nvidia/arithmetic.h"
#define DEFINE_NARROWING(dtype, ptx_type) \
    INLINE VECTOR(ushort) narrow_##dtype(floatv floats) { \
        float lanes[LANES]; \
        union { \
            uint pairs[LANES / 2]; \
            VECTOR(ushort) all; \
        } stored; \
        VSTORE(floats, 0, lanes); \
        UNROLLED for (int i = 0; i < LANES / 2; i++) \
            CVT_RN_X2(ptx_type, stored.pairs[i], lanes[2 * i], lanes[2 * i + 1]); \
        return stored.all; \
    }
DEFINE_NARROWING(dtype_float16, "f16")
DEFINE_NARROWING(dtype_bfloat16, "bf16")
#else
INLINE VECTOR(ushort) narrow_dtype_float16(floatv floats) {
    VECTOR(ushort) stored;
    JOIN(JOIN(vstore_half, LANES), _rte)(floats, 0, (half *)&stored);
    return stored;
}

INLINE VECTOR(ushort) narrow_dtype_bfloat16(floatv floats) {
    const uintv bits = AS(uint)(floats);
    const uintv rounded = bits + 0x7fffu + (bits >> 16 & 1u);
    const uintv quiet_nan = bits | 0x400000u;
    return CONVERT(ushort)((floats != floats ? quiet_nan : rounded) >> 16);
}
#endif

/* A CPU combines the halves of a vector in one instruction. */
#if LANES == 16
#define FOLD_LANES(type, values, combine) \
    const type##8 eight = combine((values).lo, (values).hi); \
    const type##4 four = combine(eight.lo, eight.hi); \
    return combine(combine(four, four.zwxy), combine(four, four.zwxy).yxwz).x
#else
#define FOLD_LANES(type, values, combine) \
    type lanes[LANES], all = 0; \
    VSTORE(values, 0, lanes); \
    UNROLLED for (int lane = 0; lane < LANES; lane++) \
        all = combine(all, lanes[lane]); \
    return all
#endif

INLINE int sum_of_lanes(intv values) { FOLD_LANES(int, values, PLUS); }
INLINE uint max_of_lanes(uintv values) { FOLD_LANES(uint, values, max); }
