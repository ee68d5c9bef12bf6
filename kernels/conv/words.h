/* Words of four codes: the variant's dot4, which the host names, and the moving of bytes. */
#pragma once
#include "common/a_shift.h"

#if defined(DOT_nvidia_dp4a)
#include "arch/nvidia/dp4a.h"
#elif defined(DOT_amd_sdot4)
#include "arch/amd/sdot4.h"
#elif defined(DOT_arm_dot8_acc)
#include "arch/arm/dot8_acc.h"
#elif defined(DOT_arm_dot8)
#include "arch/arm/dot8.h"
#elif defined(DOT_khr_dot)
#include "arch/khr/dot.h"
#else
#include "common/dot4.h"
#endif

#define ONES 0x01010101u

INLINE uint repeated(int code) { return (uint)(code & 255) * ONES; }

#if defined(DOT_nvidia_dp4a) && !defined(EMULATE) || defined(ON_AMPERE)
#include "arch/nvidia/arithmetic.h"
#define picked_bytes prmt
#define upper_half madc_hi
#define STEPPED(pointer, steps, bytes) ((__global uchar *)mad_wide((ulong)(pointer), steps, bytes))
#else
#define STEPPED(pointer, steps, bytes) ((__global uchar *)(pointer) + (long)(steps) * (bytes))

/* Of a * b + addend, whose lower half comes first. */
INLINE int upper_half(int a, int b, int2 addend) {
    return (int)(((long)a * b + upsample(addend.y, (uint)addend.x)) >> 32);
}

/* Each of the four low hexadecimal digits of `order` picks one of the eight bytes. */
INLINE uint picked_bytes(uint low, uint high, uint order) {
    const uchar4 places = (uchar4)(order & 7, order >> 4 & 7, order >> 8 & 7, order >> 12 & 7);
    return as_uint(shuffle2(as_uchar4(low), as_uchar4(high), places));
}
#endif

/* The lowest byte of each. */
INLINE uint joined_bytes(uint first, uint second, uint third, uint fourth) {
    return picked_bytes(picked_bytes(first, second, 0x40), picked_bytes(third, fourth, 0x40),
                        0x5410);
}
