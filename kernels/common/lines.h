/* Lines, which are what CPU kernels move codes in: 64 bytes, held as an int16. No access needs
 * alignment, and none touches a byte beyond its count.
 *
 * Widened, a line is four int16, its quarters. In the plain order, quarter j has the bytes from
 * 16 j on. In the woven order, which x86 reaches without moving bytes far, lane 4 i + k of quarter
 * j has byte 16 i + 4 j + k. The native order is woven if X86_BITS is set, and otherwise plain. */
#pragma once
#include "common/types.h"

/* A variant for x86 names its vectors' WORDS, and the compiler must target as much. */
#if !defined(__AVX2__) || WORDS < 8
#define X86_BITS 0
#elif defined(__AVX512BW__) && WORDS == 16
#define X86_BITS 512
#else
#define X86_BITS 256
#endif
#if X86_BITS
#include "arch/x86/lines.h"
#endif

typedef int16 line;
#define LINE 64
#define FOR_EACH_QUARTER(quarter) UNROLLED for (int quarter = 0; quarter < 4; quarter++)

typedef struct __attribute__((packed, may_alias)) {
    line bytes;
} unaligned_line;

INLINE line read_line(__global const uchar *at) {
    return ((__global const unaligned_line *)at)->bytes;
}

INLINE void write_line(__global uchar *at, line bytes) { WRITE_ANYWHERE(line, at, bytes); }

/* These take a count from 0 to LINE. The bytes that are not read are zero. */
#if X86_BITS == 512
INLINE line read_part(__global const uchar *at, int count) {
    return masked_load(at, first_bytes(count), (line)(0));
}

INLINE void write_part(__global uchar *at, int count, line bytes) {
    masked_store(at, first_bytes(count), bytes);
}
#else
/* In two moves of the largest size that fits, which may overlap. Inlined, they would make a line
 * one integer of 512 bits, which Oclgrind lacks. */
#define MOVE_IF_FITS(type, to_space, to, from_space, from, count) \
    if ((count) >= (int)sizeof(type)) { \
        typedef struct __attribute__((packed, may_alias)) { \
            type bytes; \
        } piece; \
        const int last = (count) - (int)sizeof(type); \
        ((to_space piece *)(to))->bytes = ((from_space const piece *)(from))->bytes; \
        ((to_space piece *)((to) + last))->bytes = \
            ((from_space const piece *)((from) + last))->bytes; \
        return; \
    }
#define DEFINE_MOVE(name, to_space, from_space) \
    static __attribute__((noinline)) void name(to_space uchar *to, from_space const uchar *from, \
                                               int count) { \
        MOVE_IF_FITS(int8, to_space, to, from_space, from, count) \
        MOVE_IF_FITS(int4, to_space, to, from_space, from, count) \
        MOVE_IF_FITS(long, to_space, to, from_space, from, count) \
        MOVE_IF_FITS(int, to_space, to, from_space, from, count) \
        MOVE_IF_FITS(short, to_space, to, from_space, from, count) \
        if (count) *to = *from; \
    }
DEFINE_MOVE(move_in, __private, __global)
DEFINE_MOVE(move_out, __global, __private)

INLINE line read_part(__global const uchar *at, int count) {
    line bytes = 0;
    move_in((uchar *)&bytes, at, count);
    return bytes;
}

INLINE void write_part(__global uchar *at, int count, line bytes) {
    move_out(at, (const uchar *)&bytes, count);
}
#endif

/* These take the count of bytes that are left, which may be more than a line. */
INLINE line read_up_to(__global const uchar *at, long count) {
    return count >= LINE ? read_line(at) : read_part(at, (int)count);
}

INLINE void write_up_to(__global uchar *at, long count, line bytes) {
    if (count >= LINE) {
        write_line(at, bytes);
    } else {
        write_part(at, (int)count, bytes);
    }
}

/* Bytes 16 * quarter on. */
INLINE uchar16 quarter_of(line bytes, int quarter) {
    const int8 chosen = quarter < 2 ? bytes.lo : bytes.hi;
    return as_uchar16(quarter % 2 ? chosen.hi : chosen.lo);
}

#if X86_BITS
/* Four lines as quarters in the native order, with a byte of each in every lane. */
INLINE void weave(int16 quarters[4], line a, line b, line c, line d) {
    const line ab[2] = {vpunpcklbw(a, b), vpunpckhbw(a, b)};
    const line cd[2] = {vpunpcklbw(c, d), vpunpckhbw(c, d)};
    FOR_EACH_QUARTER (i)
        quarters[i] = i % 2 ? vpunpckhwd(ab[i / 2], cd[i / 2]) : vpunpcklwd(ab[i / 2], cd[i / 2]);
}

/* One line as all four woven quarters at once: each lane's byte j belongs to quarter j. */
INLINE int16 woven_alone(line bytes) {
    const int4 order = (int4)(0, 1, 2, 3) * 0x01010101 + 0x0c080400;
    return vpshufb(bytes, (line)(order, order, order, order));
}

/* Unsigned bytes, to quarters in the native order. */
INLINE void widen_line(int16 quarters[4], line bytes) { weave(quarters, bytes, 0, 0, 0); }
#else
INLINE uchar16 zipped_bytes(uchar8 a, uchar8 b) { return ((uchar16)(a, b)).s08192a3b4c5d6e7f; }
INLINE int4 zipped_shorts(uchar8 a, uchar8 b) {
    return as_int4(((ushort8)(as_ushort4(a), as_ushort4(b))).s04152637);
}

INLINE int8 zipped(uchar8 a, uchar8 b, uchar8 c, uchar8 d) {
    const uchar16 ab = zipped_bytes(a, b), cd = zipped_bytes(c, d);
    return (int8)(zipped_shorts(ab.lo, cd.lo), zipped_shorts(ab.hi, cd.hi));
}

INLINE void weave(int16 quarters[4], line a, line b, line c, line d) {
    FOR_EACH_QUARTER (i) {
        const uchar16 w = quarter_of(a, i), x = quarter_of(b, i), y = quarter_of(c, i),
                      z = quarter_of(d, i);
        quarters[i] = (int16)(zipped(w.lo, x.lo, y.lo, z.lo), zipped(w.hi, x.hi, y.hi, z.hi));
    }
}

INLINE void widen_line(int16 quarters[4], line bytes) {
    FOR_EACH_QUARTER (i) quarters[i] = convert_int16(quarter_of(bytes, i));
}
#endif

/* A choice among a line's bytes. `merged` reads the chosen ones over `others`. Unlike the functions
 * above, it may touch the whole line. */
#if X86_BITS == 512
typedef ulong byte_mask;

INLINE line merged(line others, byte_mask chosen, __global const uchar *at) {
    return masked_load(at, chosen, others);
}
#else
typedef line byte_mask;
__constant long LINE_OF_ONES[2 * LINE / 8] = {-1, -1, -1, -1, -1, -1, -1, -1};

INLINE byte_mask first_bytes(int count) {
    __constant uchar *ones = (__constant uchar *)LINE_OF_ONES;
    return ((__constant unaligned_line *)(ones + LINE - count))->bytes;
}

INLINE line merged(line others, byte_mask chosen, __global const uchar *at) {
    return (read_line(at) & chosen) | (others & ~chosen);
}
#endif

/* Both are from 0 to LINE. */
INLINE byte_mask bytes_between(int first, int end) {
    return first_bytes(end) & ~first_bytes(first);
}

INLINE line line_of_byte(int byte) { return (line)(as_int((uint)(uchar)byte * 0x01010101u)); }

/* Of each two unsigned bytes. */
INLINE line greater_bytes(line a, line b) {
#if X86_BITS
    return vpmaxub(a, b);
#else
    int4 greater[4];
    FOR_EACH_QUARTER (i) greater[i] = as_int4(max(quarter_of(a, i), quarter_of(b, i)));
    return (line)(greater[0], greater[1], greater[2], greater[3]);
#endif
}
