/* Instructions on 64 bytes at a time: one with AVX-512, and two with AVX2. These are builtins, for
 * what the compiler itself targets, so they may stand anywhere. */
#pragma once
#include "common/types.h"

typedef char char32 __attribute__((ext_vector_type(32)));
typedef char char64 __attribute__((ext_vector_type(64)));
typedef uchar uchar64 __attribute__((ext_vector_type(64)));
typedef short short32 __attribute__((ext_vector_type(32)));

#define AS_TYPE(type, value) __builtin_astype(value, type)

/* Defines an instruction on int16, whatever its elements are. */
#ifdef __AVX512BW__
#define DEFINE_INSTRUCTION(name, whole, halved) \
    INLINE int16 v##name(int16 a, int16 b) { \
        return AS_TYPE(int16, __builtin_ia32_##name##512(AS_TYPE(whole, a), AS_TYPE(whole, b))); \
    }
#else
#define DEFINE_INSTRUCTION(name, whole, halved) \
    INLINE int8 v##name##_256(int8 a, int8 b) { \
        return AS_TYPE(int8, __builtin_ia32_##name##256(AS_TYPE(halved, a), AS_TYPE(halved, b))); \
    } \
    INLINE int16 v##name(int16 a, int16 b) { \
        return (int16)(v##name##_256(a.lo, b.lo), v##name##_256(a.hi, b.hi)); \
    }
#endif

/* To shorts, and from shorts to unsigned bytes. Both saturate. In each lane of 16 bytes, the first
 * operand's results come ahead of the second's. */
DEFINE_INSTRUCTION(packssdw, int16, int8)
DEFINE_INSTRUCTION(packuswb, short32, short16)

/* Adds shorts, and saturates. LLVM 15 replaced the builtin. */
#if __has_builtin(__builtin_elementwise_add_sat)
INLINE int16 vpaddsw(int16 a, int16 b) {
    return AS_TYPE(int16, __builtin_elementwise_add_sat(AS_TYPE(short32, a), AS_TYPE(short32, b)));
}
#else
DEFINE_INSTRUCTION(paddsw, short32, short16)
#endif

/* Rounds half to even. What does not fit becomes INT_MIN. */
INLINE int16 vcvtps2dq(float16 floats) {
#ifdef __AVX512BW__
    return __builtin_ia32_cvtps2dq512_mask(floats, (int16)(0), 0xffff, 4);
#else
    return (int16)(AS_TYPE(int8, __builtin_ia32_cvtps2dq256(floats.lo)),
                   AS_TYPE(int8, __builtin_ia32_cvtps2dq256(floats.hi)));
#endif
}

#ifdef __AVX512BW__
/* A mask has a bit for each byte. The other bytes are not touched, and may lie anywhere. */
INLINE ulong first_bytes(int count) { return __builtin_ia32_bzhi_di(~0UL, (ulong)count); }

INLINE int16 masked_load(__global const uchar *at, ulong mask, int16 others) {
    return AS_TYPE(int16, __builtin_ia32_loaddquqi512_mask((const void *)(size_t)at,
                                                           AS_TYPE(char64, others), mask));
}

INLINE void masked_store(__global uchar *at, ulong mask, int16 bytes) {
    __builtin_ia32_storedquqi512_mask((void *)(size_t)at, AS_TYPE(char64, bytes), mask);
}
#endif
