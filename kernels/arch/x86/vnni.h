/* VNNI's dot product, in vectors of WORDS words: 16 for AVX-512 VNNI, and 8 for AVX-VNNI, which has
 * another encoding and half the registers. It belongs in functions that are HOLDS_ASSEMBLY. */
#pragma once
#include "common/types.h"
#ifdef EMULATE
#include "arch/x86/emulated_dot.h"
#endif

typedef JOIN(int, WORDS) words;

/* Adds four products of bytes to each sum, and wraps. */
INLINE words vpdpbusd(words sums, words unsigned_bytes, words signed_bytes) {
#ifdef EMULATE
    sums = emulated_dot(sums, unsigned_bytes, false, signed_bytes, true);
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
