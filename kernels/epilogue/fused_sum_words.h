/* A residual that is a fused sum, on words of four codes, from sm_80 on. Converting a byte to a
 * float or back takes eight turns there, so a byte goes into a float's significand, and two floats
 * come back in one instruction. The host defines RESIDUAL_CLAMPS for such a sum alone, as 0 if its
 * limits are those of its type. */
#pragma once

#if defined(RESIDUAL_CLAMPS) && defined(ON_AMPERE)
#include "arch/nvidia/arithmetic.h"
#include "epilogue/post_ops.h"
#define FUSES_WORDS true

INLINE float4 floats_of_codes(uint word) {
    const uint sign = 128 * IS_SIGNED(RESULT), addend = as_uint(ROUNDING_ADDEND);
    word ^= sign * 0x01010101u;
    const uint4 placed = (uint4)(prmt(word, addend, 0x7650), prmt(word, addend, 0x7651),
                                 prmt(word, addend, 0x7652), prmt(word, addend, 0x7653));
    return as_float4(placed) - (ROUNDING_ADDEND + (float)sign);
}

INLINE uint fused_word(const binary_rule *by, float4 codes, uint residual) {
    const float4 others = floats_of_codes(residual);
#if LANES == 4
    float4 sums = fused_sum(by, codes, others);
#else
    float4 sums = (float4)(fused_sum(by, codes.lo, others.lo), fused_sum(by, codes.hi, others.hi));
#endif
    if (RESIDUAL_CLAMPS) sums = fmax(fmin(sums, (float4)(by->codes.w)), (float4)(by->codes.z));
    return IS_SIGNED(RESULT) ? cvt_rni_pack_sat_s8(sums) : cvt_rni_pack_sat_u8(sums);
}
#else
#define FUSES_WORDS false
#define floats_of_codes(word) (float4)(0.0f)
#define fused_word(by, codes, residual) 0u
#endif
