/* common/dot4.h in one instruction, and its like for int16 codes. */
#pragma once

#ifdef EMULATE
#include "common/dot4.h"
#else
#include "arch/nvidia/ptx.h"

INLINE int dot4(uint a, uint b, int sum) {
    __asm__("dp4a" PTX_SIGN(A) "32" PTX_SIGN(B) "32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

INLINE int dp2a(uint a, uint b, bool upper, int sum) {
    if (upper) {
        __asm__("dp2a.hi.s32" PTX_SIGN(B) "32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    } else {
        __asm__("dp2a.lo.s32" PTX_SIGN(B) "32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    }
    return sum;
}
#endif
