/* Words of four codes: the variant's dot4, which the host names. */
#pragma once
#include "common/a_shift.h"
#include "common/picked_bytes.h"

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
#define upper_half madc_hi
#define STEPPED(pointer, steps, bytes) ((__global uchar *)mad_wide((ulong)(pointer), steps, bytes))
#else
#define STEPPED(pointer, steps, bytes) ((__global uchar *)(pointer) + (long)(steps) * (bytes))

/* Of a * b + addend, whose lower half comes first. */
INLINE int upper_half(int a, int b, int2 addend) {
    return (int)(((long)a * b + upsample(addend.y, (uint)addend.x)) >> 32);
}
#endif

/* sum + the dot product of two int16 codes and the lower or the upper two codes of type B. */
INLINE int dot2(uint a, uint b, bool upper, int sum) {
#if defined(DOT_nvidia_dp4a) && !defined(EMULATE)
    return dp2a(a, b, upper, sum);
#else
    const int2 products =
        convert_int2(as_short2(a)) *
        convert_int2(JOIN(JOIN(as_, STORED(B)), 2)((ushort)(upper ? b >> 16 : b)));
    return as_int((uint)sum + (uint)(products.x + products.y));
#endif
}
