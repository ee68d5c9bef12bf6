/* Weights that are small floats, as pairs of bfloat16 for the tensor cores. WEIGHT_TRAITS describes
 * them, and they are finite. With SCALE_TRAITS, every BLOCK_SIZE of them share a scale that is a
 * byte. Their products with it are exact in bfloat16, so one sum runs through all the blocks. */
#pragma once
#include "arch/nvidia/arithmetic.h"
#include "common/formats.h"
#include "common/small_floats.h"

#ifdef SCALE_TRAITS
#define FOLDS_SCALES 1
#else
#define FOLDS_SCALES 0
#define SCALE_TRAITS 0
#define BLOCK_SIZE CHUNK
#endif

#ifdef WEIGHT_TRAITS
/* Each half of `codes` has one from bit `low` on, among other bits. With its fields in bfloat16's
 * places it is a float that is too small by the difference of the biases, subnormal or not. */
INLINE uint small_float_pair(uint codes, int low, int traits) {
    const int magnitude_bits = EXPONENT_BITS(traits) + MANTISSA_BITS(traits);
    const int to_sign = 15 - magnitude_bits - low, to_magnitude = 7 - MANTISSA_BITS(traits) - low;
    const uint signs = 0x80008000u;
    const uint magnitudes = ((1u << magnitude_bits) - 1) * 0x10001u << (7 - MANTISSA_BITS(traits));
    uint moved;
    if (to_sign - to_magnitude > magnitude_bits) { /* two copies of a code do not meet */
        const uint alone = codes & ((2u << magnitude_bits) - 1) * 0x10001u << low;
        moved = alone * ((1u << to_sign) + (1u << to_magnitude)) & (signs | magnitudes);
    } else {
        moved = (codes << to_sign & signs) | (codes << to_magnitude & magnitudes);
    }
    return mul_bf16x2(moved, (uint)(254 - BIAS(traits)) * 0x00800080u);
}

/* The nth byte of a word of scales, twice. E8M0's least value is a subnormal. */
INLINE uint scale_pair(uint word, int nth) {
    const uint codes = prmt(word, 0, 0x4040 + 0x0101 * nth);
    if (EXPONENT_BITS(SCALE_TRAITS) == 8) return max(codes << 7, 0x00400040u);
    return small_float_pair(codes, 0, SCALE_TRAITS);
}

/* Of bytes 2 * pair and 2 * pair + 1. With fields of 4 bits, `upper` says which half of each. */
INLINE uint weight_pair(uint bytes, int pair, bool upper, uint scales) {
    const uint codes = prmt(bytes, 0, pair ? 0x4342 : 0x4140);
    const uint values = small_float_pair(codes, FIELD_BITS == 4 && upper ? 4 : 0, WEIGHT_TRAITS);
    return FOLDS_SCALES ? mul_bf16x2(values, scales) : values;
}
#endif
