/* Lines, which are what CPU kernels move codes in: 64 bytes, held as an int16. No access needs
 * alignment, and none touches a byte beyond its count. */
#pragma once
#include "common/types.h"

typedef int16 line;
#define LINE 64
#define FOR_EACH_QUARTER(quarter) UNROLLED for (int quarter = 0; quarter < 4; quarter++)

typedef struct __attribute__((packed)) {
    line bytes;
} unaligned_line;

INLINE line read_line(__global const uchar *at) {
    return ((__global const unaligned_line *)at)->bytes;
}

INLINE void write_line(__global uchar *at, line bytes) { WRITE_ANYWHERE(line, at, bytes); }

/* These take a count from 0 to LINE. The bytes that are not read are zero. */
#ifdef __AVX512BW__
#include "arch/x86/lines.h"

INLINE line read_part(__global const uchar *at, int count) {
    return masked_load(at, first_bytes(count), (line)(0));
}

INLINE void write_part(__global uchar *at, int count, line bytes) {
    masked_store(at, first_bytes(count), bytes);
}
#else
/* In two moves of the largest size that fits, which may overlap. */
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
    static void name(to_space uchar *to, from_space const uchar *from, int count) { \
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
