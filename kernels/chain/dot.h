/* Dot products of a quad of unsigned codes with four weights, in each of a register's WORDS lanes.
 *
 * Both are first loaded in the form that the machine multiplies, so that a tile pays for that once.
 * With a dot product of bytes, 16 lanes' weights are a line of signed bytes. Otherwise they are two
 * lines of shorts: each lane's even weights, and then its odd ones. Each code counts less
 * DOT_SHIFT, which the bias makes up for. Sums wrap. All this belongs in functions that are
 * HOLDS_ASSEMBLY. */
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

/* The registers of 16 lanes. */
#define REGISTERS (16 / WORDS)

typedef struct __attribute__((packed, may_alias)) {
    int bytes;
} unaligned_quad;

INLINE int read_quad(__global const uchar *at) {
    return ((__global const unaligned_quad *)at)->bytes;
}

#if defined(CHAIN_VNNI) || defined(CHAIN_SDOT)
#define WEIGHT_LINES 1
typedef words dot_codes, dot_weights;

INLINE dot_weights load_weights(__global const words *at) { return *at; }

#ifdef CHAIN_VNNI
INLINE dot_codes load_codes(__global const uchar *at) { return (words)(read_quad(at)); }
INLINE words add_dot(words sums, dot_codes a, dot_weights b) { return vpdpbusd(sums, a, b); }
#else
#include "arch/arm/sdot_vectors.h"
INLINE dot_codes load_codes(__global const uchar *at) {
    return as_int4(as_uchar16((words)(read_quad(at))) ^ (uchar)DOT_SHIFT);
}
INLINE words add_dot(words sums, dot_codes a, dot_weights b) { return sdot(sums, b, a); }
#endif

#else
#define WEIGHT_LINES 2
typedef struct {
    words even, odd;
} dot_weights;

INLINE dot_weights load_weights(__global const words *at) {
    const dot_weights both = {at[0], at[REGISTERS]};
    return both;
}

#ifdef CHAIN_PAIRS
#include "arch/x86/avx2.h"
typedef dot_weights dot_codes;

INLINE dot_codes load_codes(__global const uchar *at) {
    typedef ushort ushorts __attribute__((ext_vector_type(2 * WORDS)));
    words quads;
    VBROADCASTSS(quads, *(__global const unaligned_quad *)at);
    const ushorts pairs = __builtin_astype(quads, ushorts);
    const dot_codes widened = {__builtin_astype(pairs & (ushort)255, words),
                               __builtin_astype(pairs >> (ushort)8, words)};
    return widened;
}

INLINE words add_dot(words sums, dot_codes a, dot_weights b) {
    VPMADDWD_VPADDD(sums, a.even, b.even)
    VPMADDWD_VPADDD(sums, a.odd, b.odd)
    return sums;
}
#else
typedef uint4 dot_codes;

INLINE dot_codes load_codes(__global const uchar *at) {
    return convert_uint4(as_uchar4(read_quad(at)));
}

INLINE uint4 low_shorts(words pairs) { return as_uint4(as_int4(as_uint4(pairs) << 16) >> 16); }

INLINE words add_dot(words sums, dot_codes a, dot_weights b) {
    return as_int4(as_uint4(sums) + a.xxxx * low_shorts(b.even) + a.yyyy * low_shorts(b.odd) +
                   a.zzzz * as_uint4(b.even >> 16) + a.wwww * as_uint4(b.odd >> 16));
}
#endif
#endif

#if WORDS >= 8
#include "arch/x86/avx2.h"

/* The sums of x86 without VNNI. The weights are a line of signed bytes. */
INLINE void add_saturating_dots(words sums[REGISTERS], __global const uchar *quad,
                                const words weights[REGISTERS]) {
    words codes;
    VBROADCASTSS(codes, *(__global const unaligned_quad *)quad);
    UNROLLED for (int r = 0; r < REGISTERS; r++)
        VPMADDUBSW_VPMADDWD(sums[r], codes, (words)(0x10001), "v", weights[r])
}
#endif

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
