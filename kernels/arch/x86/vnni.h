/* VNNI's dot product, in vectors of WORDS words: 16 for AVX-512 VNNI, and 8 for AVX-VNNI, which has
 * another encoding and half the registers. It belongs in functions that are HOLDS_ASSEMBLY. */
#pragma once
#include "common/types.h"
#ifdef EMULATE
#include "arch/x86/emulated_dot.h"
#endif

typedef JOIN(int, WORDS) words;

#ifdef SATURATES_PAIRS
__constant words SHORT_ONES = 0x10001;
#endif

/* Adds four products of bytes to each sum, and wraps. With SATURATES_PAIRS it is AVX2's stand-in.
 */
INLINE words vpdpbusd(words sums, words unsigned_bytes, words signed_bytes) {
#ifdef EMULATE
    sums = emulated_dot(sums, unsigned_bytes, false, signed_bytes, true);
#elif defined(SATURATES_PAIRS)
    words pairs;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sums), "=&x"(pairs)
            : "x"(unsigned_bytes), "x"(signed_bytes), "m"(SHORT_ONES));
#elif WORDS == 16
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(unsigned_bytes), "x"(signed_bytes));
#endif
    return sums;
}

#ifndef EMULATE
/* Adds two products of shorts to each sum, and wraps. It has no stand-in. */
INLINE words vpdpwssd(words sums, words a, words b) {
#if WORDS == 16
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#else
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#endif
    return sums;
}
#endif
