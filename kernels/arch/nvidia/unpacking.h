/* Instructions that take packed fields apart, from sm_80 on. */
#pragma once
#include "arch/nvidia/ptx.h"

/* As assembly, these loads keep their place among barriers and products. */
INLINE uint ld_shared_u16(uint address) {
    uint bits;
    __asm__ volatile("ld.shared.u16 %0, [%1];" : "=r"(bits) : "r"(address));
    return bits;
}

INLINE uint ld_shared_u32(uint address) {
    uint bits;
    __asm__ volatile("ld.shared.u32 %0, [%1];" : "=r"(bits) : "r"(address));
    return bits;
}

INLINE int ld_shared_s8(uint address) {
    int value;
    __asm__ volatile("ld.shared.s8 %0, [%1];" : "=r"(value) : "r"(address));
    return value;
}

/* bits & mask ^ flipped. With two constants, the compiler would take two instructions. */
INLINE uint lop3_and_xor(uint bits, uint mask, uint flipped) {
    __asm__("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(bits) : "r"(mask), "r"(flipped));
    return bits;
}
