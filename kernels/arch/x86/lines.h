/* Instructions on 64 bytes at a time: one with AVX-512, and two with AVX2. These are builtins, for
 * what the compiler itself targets, so they may stand anywhere. common/lines.h sets X86_BITS. */
#pragma once
#include "common/types.h"

typedef char char32 __attribute__((ext_vector_type(32)));
typedef char char64 __attribute__((ext_vector_type(64)));
typedef uchar uchar64 __attribute__((ext_vector_type(64)));
typedef short short32 __attribute__((ext_vector_type(32)));

#define AS_TYPE(type, value) __builtin_astype(value, type)

/* Defines an instruction on int16, whatever its elements are. */
#if X86_BITS == 512
#define DEFINE_INSTRUCTION(name, builtin, whole, halved) \
    INLINE int16 name(int16 a, int16 b) { \
        return AS_TYPE(int16, \
                       __builtin_ia32_##builtin##512(AS_TYPE(whole, a), AS_TYPE(whole, b))); \
    }
#else
#define DEFINE_INSTRUCTION(name, builtin, whole, halved) \
    INLINE int8 name##_256(int8 a, int8 b) { \
        return AS_TYPE(int8, \
                       __builtin_ia32_##builtin##256(AS_TYPE(halved, a), AS_TYPE(halved, b))); \
    } \
    INLINE int16 name(int16 a, int16 b) { \
        return (int16)(name##_256(a.lo, b.lo), name##_256(a.hi, b.hi)); \
    }
#endif

/* To shorts, and from shorts to unsigned bytes. Both saturate. In each lane of 16 bytes, the first
 * operand's results come ahead of the second's. */
DEFINE_INSTRUCTION(vpackssdw, packssdw, int16, int8)
DEFINE_INSTRUCTION(vpackuswb, packuswb, short32, short16)

/* Adds shorts, and saturates. LLVM 15 replaced the builtin. */
#if __has_builtin(__builtin_elementwise_add_sat)
INLINE int16 vpaddsw(int16 a, int16 b) {
    return AS_TYPE(int16, __builtin_elementwise_add_sat(AS_TYPE(short32, a), AS_TYPE(short32, b)));
}
#else
DEFINE_INSTRUCTION(vpaddsw, paddsw, short32, short16)
#endif

/* Multiplies shorts, and adds neighbouring products. arch/x86/avx2.h has the narrower forms. */
DEFINE_INSTRUCTION(vpmaddwd_line, pmaddwd, short32, short16)

/* In each lane of 16 bytes, b's low four bits choose among a's bytes, and its top bit chooses 0. */
DEFINE_INSTRUCTION(vpshufb, pshufb, char64, char32)

/* In each lane of 16 bytes, these alternate the elements of a's and b's low or high half. */
#define ALTERNATE_4(first, count) \
    first, first + count, first + 1, first + 1 + count, first + 2, first + 2 + count, first + 3, \
        first + 3 + count
#define ALTERNATE_BYTES(first) ALTERNATE_4(first, 64), ALTERNATE_4(first + 4, 64)
#define ALTERNATE_SHORTS(first) ALTERNATE_4(first, 32)
#define DEFINE_UNPACKING(name, type, alternate, lane, first) \
    INLINE int16 name(int16 a, int16 b) { \
        return AS_TYPE(int16, __builtin_shufflevector(AS_TYPE(type, a), AS_TYPE(type, b), \
                                                      alternate(first), alternate(first + lane), \
                                                      alternate(first + 2 * lane), \
                                                      alternate(first + 3 * lane))); \
    }
DEFINE_UNPACKING(vpunpcklbw, char64, ALTERNATE_BYTES, 16, 0)
DEFINE_UNPACKING(vpunpckhbw, char64, ALTERNATE_BYTES, 16, 8)
DEFINE_UNPACKING(vpunpcklwd, short32, ALTERNATE_SHORTS, 8, 0)
DEFINE_UNPACKING(vpunpckhwd, short32, ALTERNATE_SHORTS, 8, 4)

INLINE int16 vpmaxub(int16 a, int16 b) {
    const uchar64 left = AS_TYPE(uchar64, a), right = AS_TYPE(uchar64, b);
    return AS_TYPE(int16, left > right ? left : right);
}

/* a's byte where the top bit of the chooser's is clear, and b's elsewhere. */
INLINE int16 vpblendvb(int16 a, int16 b, int16 chooser) {
    return AS_TYPE(int16,
                   AS_TYPE(char64, chooser) < (char)0 ? AS_TYPE(char64, b) : AS_TYPE(char64, a));
}

/* The sign of each lane, as a bit. */
INLINE int signs_of(int16 values) {
#if X86_BITS == 512
    return __builtin_ia32_cvtd2mask512(values);
#else
    return __builtin_ia32_movmskps256(as_float8(values.lo)) |
           __builtin_ia32_movmskps256(as_float8(values.hi)) << 8;
#endif
}

/* Rounds half to even. What does not fit becomes INT_MIN. */
INLINE int16 vcvtps2dq(float16 floats) {
#if X86_BITS == 512
    return __builtin_ia32_cvtps2dq512_mask(floats, (int16)(0), 0xffff, 4);
#else
    return (int16)(AS_TYPE(int8, __builtin_ia32_cvtps2dq256(floats.lo)),
                   AS_TYPE(int8, __builtin_ia32_cvtps2dq256(floats.hi)));
#endif
}

#if X86_BITS == 512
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
