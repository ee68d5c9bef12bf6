/* Packed codes: where each lies, and what it means. csrc/base/format.h has the table of elements,
 * and the host names a row of it by two build options.
 *
 * FIELD_BITS, 4 or 8, gives the packing. A field is the bits of one code in a 32-bit word, and a
 * chunk is the fields of 32 consecutive k. With 8 bits it is 32 bytes in order. With 4 it is 16
 * bytes, and byte i holds k = i in its low half and k = i + 16 in its high half. So one shift and
 * one mask turn a word into four bytes of consecutive k.
 *
 * DECODER says how a code becomes a field: `offset_binary` for integers, and `raw_bits` for all
 * else. Kernels that scale sums take only integers, and a zero point reaches them as the field that
 * holds it. grouped/scaled_weights.h gives the others their values. */
#pragma once
#include "common/types.h"

#define CHUNK 32
#define WORD_FIELDS (32 / FIELD_BITS)
#define CHUNK_WORDS (CHUNK / WORD_FIELDS)
#define FIELD_MASK ((1u << FIELD_BITS) - 1)

/* Where the field for k is: in which word, and from which bit on. */
INLINE uint word_of(uint k) { return FIELD_BITS == 4 ? k / CHUNK * 4 + k / 4 % 4 : k / 4; }
INLINE uint shift_of(uint k) { return k % 4 * 8 + (FIELD_BITS == 4 ? k / 16 % 2 * 4 : 0); }

/* The k of a word's field, counted from its lowest bits. */
INLINE uint k_of(uint word, uint field) {
    if (FIELD_BITS == 8) return word * 4 + field;
    return word / 4 * CHUNK + word % 4 * 4 + field / 2 + field % 2 * 16;
}

/* Of a word that is shifted by `shift_of(k)`, for a multiple of 4: the fields of k to k + 3. */
INLINE uint4 four_fields(uint word) {
    return (uint4)(word, word >> 8, word >> 16, word >> 24) & FIELD_MASK;
}

/* The low half of each byte of a word, or of a vector of words. */
#define LOW_NIBBLES(words) ((words) & 0x0f0f0f0fu)

/* Integers. A field is its code plus half the range, so no field is negative. */
#define offset_binary_field(codes) ((codes) + (1 << (FIELD_BITS - 1)))
#define offset_binary_code(fields) ((fields) - (1 << (FIELD_BITS - 1)))

/* A small float's bits, or an index into a table. */
#define raw_bits_field(codes) ((codes) & (int)FIELD_MASK)
#define raw_bits_code(fields) (fields)

/* Between codes and fields, as int or as vectors of int. */
#define FIELD_OF(codes) JOIN(DECODER, _field)(codes)
#define CODE_OF(fields) JOIN(DECODER, _code)(fields)

/* The rest give integers less their zero points, as exact floats. This takes LANES words, each with
 * a field in its lowest bits, and the zero points' fields as floats. */
#define DECODE_LANES(words, zero_points) \
    (CONVERT(float)(AS(int)((words) & FIELD_MASK)) - (zero_points))

/* These take a word as `four_fields` does. */
INLINE float4 decode_four(uint word, int4 zero_points) {
    return convert_float4(as_int4(four_fields(word)) - zero_points);
}

/* Floats from 2**23 on are one apart, so a field in their low bits needs no conversion. */
INLINE float4 decode_four_of_group(uint word, int zero_point) {
    return as_float4(four_fields(word) | 0x4b000000u) - as_float(0x4b000000 | zero_point);
}
