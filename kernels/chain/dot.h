/* Dot products of four unsigned bytes by four signed ones, in each of a register's WORDS lanes.
 *
 * An operand is first brought into the form that the machine multiplies, so that a tile pays for
 * that once. Each unsigned byte counts less DOT_SHIFT, which a bias makes up for. Sums wrap. All of
 * this belongs in functions that are HOLDS_ASSEMBLY. */
#pragma once
#include "common/types.h"

#ifdef CHAIN_VNNI
#include "arch/x86/vnni.h"
#else
typedef JOIN(int, WORDS) words;
#endif

#ifdef CHAIN_SDOT
#define DOT_SHIFT 128
#else
#define DOT_SHIFT 0
#endif

#if defined(CHAIN_VNNI)
typedef words dot_operand;
INLINE dot_operand unsigned_operand(words bytes) { return bytes; }
INLINE dot_operand signed_operand(words bytes) { return bytes; }
INLINE words add_dot(words sums, dot_operand a, dot_operand b) { return vpdpbusd(sums, a, b); }

#elif defined(CHAIN_SDOT)
#include "arch/arm/sdot_vectors.h"
typedef words dot_operand;
INLINE dot_operand unsigned_operand(words bytes) { return bytes ^ (int)0x80808080; }
INLINE dot_operand signed_operand(words bytes) { return bytes; }
INLINE words add_dot(words sums, dot_operand a, dot_operand b) { return sdot(sums, b, a); }

#else
/* Bytes become shorts where they lie: the even ones, and the odd ones. */
typedef short shorts __attribute__((ext_vector_type(2 * WORDS)));
typedef ushort ushorts __attribute__((ext_vector_type(2 * WORDS)));
typedef struct {
    shorts even, odd;
} dot_operand;

INLINE dot_operand unsigned_operand(words bytes) {
    const ushorts pairs = __builtin_astype(bytes, ushorts);
    const dot_operand widened = {__builtin_astype(pairs & (ushort)255, shorts),
                                 __builtin_astype(pairs >> (ushort)8, shorts)};
    return widened;
}

INLINE dot_operand signed_operand(words bytes) {
    const shorts raised = __builtin_astype(__builtin_astype(bytes, ushorts) << (ushort)8, shorts);
    const dot_operand widened = {raised >> (short)8, __builtin_astype(bytes, shorts) >> (short)8};
    return widened;
}

#ifdef CHAIN_PAIRS
#include "arch/x86/avx2.h"
INLINE words add_dot(words sums, dot_operand a, dot_operand b) {
    VPMADDWD_VPADDD(sums, __builtin_astype(a.even, words), __builtin_astype(b.even, words))
    VPMADDWD_VPADDD(sums, __builtin_astype(a.odd, words), __builtin_astype(b.odd, words))
    return sums;
}
#else
/* A product fits a short. */
INLINE uint4 sums_of_pairs(short8 products) {
    const int4 pairs = as_int4(products);
    return as_uint4((as_int4(as_uint4(pairs) << 16) >> 16) + (pairs >> 16));
}

INLINE words add_dot(words sums, dot_operand a, dot_operand b) {
    return as_int4(as_uint4(sums) + sums_of_pairs(a.even * b.even) + sums_of_pairs(a.odd * b.odd));
}
#endif
#endif

INLINE words dot_words(words sums, words unsigned_bytes, words signed_bytes) {
    return add_dot(sums, unsigned_operand(unsigned_bytes), signed_operand(signed_bytes));
}

/* The registers of 16 lanes. */
#define REGISTERS (16 / WORDS)

INLINE words register_of(int16 lanes, int which) {
#if WORDS == 16
    return lanes;
#elif WORDS == 8
    return which ? lanes.hi : lanes.lo;
#else
    const int8 chosen = which < 2 ? lanes.lo : lanes.hi;
    return which % 2 ? chosen.hi : chosen.lo;
#endif
}

INLINE int16 joined(const words registers[REGISTERS]) {
#if WORDS == 16
    return registers[0];
#elif WORDS == 8
    return (int16)(registers[0], registers[1]);
#else
    return (int16)(registers[0], registers[1], registers[2], registers[3]);
#endif
}
