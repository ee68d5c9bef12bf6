/* Single instructions that the compiler does not find by itself, from sm_80 on. */
#pragma once
#include "common/types.h"

/* Rounds two floats to nearest even, and sets `pair` to both. `ptx_type` is "f16" or "bf16". */
#define CVT_RN_X2(ptx_type, pair, low, high) \
    __asm__("cvt.rn." ptx_type "x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high))

/* Rounds four floats to nearest even, with saturation, and sets `word` to their bytes. `ptx_type`
 * is "e4m3" or "e5m2". Ampere does not have it. */
#define CVT_RN_SATFINITE_X4(ptx_type, word, four) \
    __asm__("{.reg .b16 low, high; cvt.rn.satfinite." ptx_type "x2.f32 low, %2, %1; " \
            "cvt.rn.satfinite." ptx_type "x2.f32 high, %4, %3; mov.b32 %0, {low, high};}" \
            : "=r"(word) \
            : "f"((four)[0]), "f"((four)[1]), "f"((four)[2]), "f"((four)[3]))

/* Subtracts pairs of floats of such a type. */
#define SUB_RN_X2(ptx_type, difference, a, b) \
    __asm__("sub.rn." ptx_type "x2 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b))

/* Only Hopper has that for "bf16". This is b * -1 + a. */
INLINE uint sub_bf16x2(uint a, uint b) {
    uint difference;
    __asm__("fma.rn.bf16x2 %0, %2, %3, %1;" : "=r"(difference) : "r"(a), "r"(b), "r"(0xbf80bf80u));
    return difference;
}

/* This is a * b + -0. Subnormals are kept. */
INLINE uint mul_bf16x2(uint a, uint b) {
    uint product;
    __asm__("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(product) : "r"(a), "r"(b), "r"(0x80008000u));
    return product;
}

/* Within two units in the last place over the whole range, and with no branch. */
INLINE float div_full(float dividend, float divisor) {
    float quotient;
    __asm__("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(dividend), "f"(divisor));
    return quotient;
}

/* a * b + c, brought within 0 to 1. */
INLINE float fma_sat(float a, float b, float c) {
    float sum;
    __asm__("fma.rn.sat.f32 %0, %1, %2, %3;" : "=f"(sum) : "f"(a), "f"(b), "f"(c));
    return sum;
}

/* Each of the four low hexadecimal digits of `order` picks one of the eight bytes. */
INLINE uint prmt(uint low, uint high, uint order) {
    uint chosen;
    __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(chosen) : "r"(low), "r"(high), "r"(order));
    return chosen;
}

/* Of each half. Only Hopper has it. */
INLINE uint max_u16x2(uint a, uint b) {
    uint greater;
    __asm__("max.u16x2 %0, %1, %2;" : "=r"(greater) : "r"(a), "r"(b));
    return greater;
}

/* Adds if a > b. The compiler would select an addend first. */
INLINE uint add_if_greater(uint sum, uint addend, float a, float b) {
    __asm__("{.reg .pred p; setp.gt.f32 p, %1, %2; @p add.u32 %0, %0, %3;}"
            : "+r"(sum)
            : "f"(a), "f"(b), "r"(addend));
    return sum;
}

/* a * b + 2**30. The compiler would multiply all 64 bits of both. */
INLINE long mad_wide_plus_half(int a, int b) {
    long product;
    __asm__("mad.wide.s32 %0, %1, %2, 0x40000000;" : "=l"(product) : "r"(a), "r"(b));
    return product;
}

/* 1 << bit, in a form that the compiler cannot see through. */
INLINE uint opaque_bit(int bit) {
    uint mask;
    __asm__("shl.b32 %0, 1, %1;" : "=r"(mask) : "r"(bit));
    return mask;
}

/* The upper half of a * b + addend. ptxas makes three instructions of mad.wide, and one of this. */
INLINE int madc_hi(int a, int b, int2 addend) {
    int upper;
    __asm__("{.reg .b32 lower; mad.lo.cc.s32 lower, %1, %2, %3; madc.hi.s32 %0, %1, %2, %4;}"
            : "=r"(upper)
            : "r"(a), "r"(b), "r"(addend.x), "r"(addend.y));
    return upper;
}

/* address + a * b. The compiler would keep a 64-bit address for each value of `a`. */
INLINE ulong mad_wide(ulong address, int a, int b) {
    __asm__("mad.wide.s32 %0, %1, %2, %0;" : "+l"(address) : "r"(a), "r"(b));
    return address;
}

/* The lower half of (a * b + addend) >> bits. The product and the sum are one instruction, as in
 * madc_hi. */
INLINE int madc_shr(int a, int b, int addend, int bits) {
    int shifted;
    __asm__("{.reg .b32 lower, upper; .reg .b64 both; shr.s32 upper, %3, 31; "
            "mad.lo.cc.s32 lower, %1, %2, %3; madc.hi.s32 upper, %1, %2, upper; "
            "mov.b64 both, {lower, upper}; shr.s64 both, both, %4; cvt.u32.u64 %0, both;}"
            : "=r"(shifted)
            : "r"(a), "r"(b), "r"(addend), "r"(bits));
    return shifted;
}

/* value + amount, or value - amount if `sign` is negative. The compiler would work out both. */
INLINE int add_with_sign(int value, int amount, int sign) {
    __asm__("{.reg .b32 one; shr.s32 one, %2, 31; or.b32 one, one, 1; mad.lo.s32 %0, one, %1, %0;}"
            : "+r"(value)
            : "r"(amount), "r"(sign));
    return value;
}

/* Four values, each brought within 0 to 255, as the bytes of a word. */
INLINE uint cvt_pack_sat_u8(int first, int second, int third, int fourth) {
    uint word;
    __asm__("{.reg .b32 top; cvt.pack.sat.u8.s32.b32 top, %4, %3, 0; "
            "cvt.pack.sat.u8.s32.b32 %0, %2, %1, top;}"
            : "=r"(word)
            : "r"(first), "r"(second), "r"(third), "r"(fourth));
    return word;
}

/* The same after rounding to the nearest, ties to even. ptxas makes one instruction for each pair.
 */
#define DEFINE_CVT_RNI_PACK_SAT(byte) \
    INLINE uint cvt_rni_pack_sat_##byte(float4 values) { \
        uint word; \
        __asm__("{.reg .b32 first, second, third, fourth, top; " \
                "cvt.rni.s32.f32 first, %1; cvt.rni.s32.f32 second, %2; " \
                "cvt.rni.s32.f32 third, %3; cvt.rni.s32.f32 fourth, %4; " \
                "cvt.pack.sat." #byte ".s32.b32 top, fourth, third, 0; " \
                "cvt.pack.sat." #byte ".s32.b32 %0, second, first, top;}" \
                : "=r"(word) \
                : "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w)); \
        return word; \
    }
DEFINE_CVT_RNI_PACK_SAT(u8)
DEFINE_CVT_RNI_PACK_SAT(s8)
