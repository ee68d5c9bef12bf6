/* How fields become an operand of the tensor cores. A format's DECODER is the prefix of two names
 * here, beside those of common/formats.h, and `offset_binary` is the model:
 *
 *   _term(zero point)             any word that helps the other. It is made once for each group
 *   _operand(bytes, upper, term)  a register of exact values of type X, less the zero point
 *
 * `bytes` has one byte for each value, from its lowest on: four for codes, or two for 16-bit
 * floats. With fields of 4 bits, `upper` is a constant that says which half of each is meant. An
 * operand of codes may be OPERAND_GAIN times too large, which is a power of two. */
#pragma once
#include "arch/nvidia/unpacking.h"
#include "grouped/wgmma/ring.h"

#define DECODER_TERM(zero_point) JOIN(DECODER, _term)(zero_point)
#define DECODE_OPERAND(bytes, upper, term) JOIN(DECODER, _operand)(bytes, upper, term)

#define ZERO_POINT_PRODUCT (ZERO_POINTS && X_IS_CODES && FIELD_BITS == 8)

#define IN_EACH_BYTE(value) ((uint)(value) * 0x01010101u)
#define IN_EACH_HALF(value) ((uint)(value) * 0x00010001u)

#ifdef WEIGHT_TRAITS
/* With FOLDS_SCALES the term is the block's scale instead: see `operand_of`. */
INLINE uint raw_bits_term(int zero_point) { return 0; }
INLINE uint raw_bits_operand(uint bytes, bool upper, uint term) {
    return weight_pair(bytes, 0, upper, term);
}

#elif X_IS_CODES && FIELD_BITS == 4 && !ZERO_POINTS && GROUPING == WITHIN_SLOTS
/* In the upper half of a byte, a code has its sign in place. */
#define OPERAND_GAIN 16
INLINE uint offset_binary_term(int zero_point) { return 0; }
INLINE uint offset_binary_operand(uint bytes, bool upper, uint term) {
    return lop3_and_xor(upper ? bytes : bytes << 4, IN_EACH_BYTE(0xf0), IN_EACH_BYTE(128));
}

#elif X_IS_CODES && FIELD_BITS == 4
INLINE uint offset_binary_term(int zero_point) { return IN_EACH_BYTE(128 - FIELD_OF(zero_point)); }

/* No byte carries into the next. */
INLINE uint offset_binary_operand(uint bytes, bool upper, uint term) {
    return (LOW_NIBBLES(upper ? bytes >> 4 : bytes) + term) ^ IN_EACH_BYTE(128);
}

#elif X_IS_CODES
/* A code less its zero point may not fit a byte. So with ZERO_POINT_PRODUCT the operand is the code
 * alone, and x is also multiplied by the negated zero point. That does not fit for -128, whose
 * column is negated as a whole: 127 - field, and -127, and the scale. */
INLINE uint offset_binary_term(int zero_point) { return IN_EACH_BYTE((uchar)-zero_point); }
INLINE bool is_negated(uint term) { return ZERO_POINT_PRODUCT && term == IN_EACH_BYTE(128); }
INLINE uint zero_point_operand(uint term) {
    return is_negated(term) ? IN_EACH_BYTE((uchar)-127) : term;
}

INLINE uint offset_binary_operand(uint bytes, bool upper, uint term) {
    return bytes ^ (is_negated(term) ? IN_EACH_BYTE(127) : IN_EACH_BYTE(128));
}

#else
/* A field becomes a float by taking the place of the low bits of ONE_APART, from which on floats
 * are one apart. */
#define dtype_float16_one_apart 0x6400  /* 1024 */
#define dtype_bfloat16_one_apart 0x4300 /* 128 */
#define dtype_float16_ptx_name "f16"
#define dtype_bfloat16_ptx_name "bf16"
#define ONE_APART JOIN(X, _one_apart)
#define HAS_ROOM_FOR_A_BYTE (ONE_APART == dtype_float16_one_apart)

INLINE uint subtract_pairs(uint a, uint b) {
    uint difference;
    SUB_RN_X2(JOIN(X, _ptx_name), difference, a, b);
    return difference;
}

INLINE uint masked_pair(uint bytes, uint mask, uint flipped) {
    return lop3_and_xor(bytes, IN_EACH_HALF(mask), IN_EACH_HALF(flipped));
}

INLINE uint offset_binary_term(int zero_point) {
    if (FIELD_BITS == 4 || HAS_ROOM_FOR_A_BYTE)
        return IN_EACH_HALF(ONE_APART + FIELD_OF(zero_point));
    return IN_EACH_HALF(as_uint((float)zero_point) >> 16);
}

INLINE uint offset_binary_operand(uint bytes, bool upper, uint term) {
    if (FIELD_BITS == 8 && HAS_ROOM_FOR_A_BYTE)
        return subtract_pairs(prmt(bytes, ONE_APART, 0x5150), term);
    const uint spread = prmt(bytes, 0, 0x4140);
    if (FIELD_BITS == 8) {
        /* 128 and the low seven bits, less 128 if the top bit is set or else 256, is the code. */
        const uint codes = subtract_pairs(masked_pair(spread, 0x7f, ONE_APART),
                                          masked_pair(spread, 0x80, ONE_APART | 0x80));
        return ZERO_POINTS ? subtract_pairs(codes, term) : codes;
    }
    if (upper && HAS_ROOM_FOR_A_BYTE) {
        /* From 64 on, float16 is 1/16 apart, so the field needs no shift. */
        return subtract_pairs(masked_pair(spread, 0xf0, 0x5400),
                              masked_pair(term << 4, 0xf0, 0x5400));
    }
    return subtract_pairs(masked_pair(upper ? spread >> 4 : spread, 0x0f, ONE_APART), term);
}
#endif

#ifndef OPERAND_GAIN
#define OPERAND_GAIN 1
#endif
