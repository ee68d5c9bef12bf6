/* int8 and uint8 codes in one program. */
#pragma once
#include "common/segments.h"
#include "epilogue/requantize.h"

/* An x86 processor takes codes a line at a time, in the widest vectors that its compiler targets.
 */
#if ON_CPU && GROUP == 1 && defined(__AVX2__)
#define IN_LINES
#define WORDS 16
#include "epilogue/cpu_post_ops.h"
#endif

/* The sign bit is 128 for int8 and 0 for uint8. */
#define CODES(name) INPUT(uchar, name), int name##_sign_bit

INLINE intv read_codes(__global const uchar *at, long count, int sign_bit) {
    return (CONVERT(int)(read_uchar(at, count)) ^ sign_bit) - sign_bit;
}

INLINE void write_codes(__global uchar *at, long count, intv codes, int low, int high) {
    write_uchar(at, count, CONVERT(uchar)(clamp_codes(codes, low, high) & 255));
}
