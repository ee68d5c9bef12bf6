/* int8 and uint8 codes in one program, or int16 ones with WIDE_CODES. */
#pragma once
#include "common/segments.h"
#include "epilogue/requantize.h"

/* An x86 processor takes codes a line at a time, in the widest vectors that its compiler targets.
 */
#if ON_CPU && GROUP == 1 && defined(__AVX2__) && !defined(WIDE_CODES)
#define IN_LINES
#define WORDS 16
#include "epilogue/cpu_post_ops.h"
#endif

#ifdef WIDE_CODES
#define CODE_BITS ushort
#else
#define CODE_BITS uchar
#endif

/* The sign bit is 0 for uint8. */
#define CODES(name) INPUT(CODE_BITS, name), int name##_sign_bit

INLINE intv read_codes(__global const CODE_BITS *at, long count, int sign_bit) {
    return (CONVERT(int)(READ(CODE_BITS)(at, count)) ^ sign_bit) - sign_bit;
}

INLINE void write_bits(__global CODE_BITS *at, long count, intv codes) {
    WRITE(CODE_BITS)(at, count, CONVERT(CODE_BITS)(codes & (int)(CODE_BITS)(-1)));
}

INLINE void write_codes(__global CODE_BITS *at, long count, intv codes, int low, int high) {
    write_bits(at, count, clamp_codes(codes, low, high));
}
