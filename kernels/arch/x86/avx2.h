/* AVX2's products of pairs, on which a dot product of bytes is built where VNNI is missing. The
 * macros take AVX-512's vectors too, and belong in functions that are HOLDS_ASSEMBLY. */
#pragma once
#include "common/types.h"

typedef char char32 __attribute__((ext_vector_type(32)));

/* Multiplies, and adds neighbouring products. Their sum saturates at 16 bits. */
INLINE short16 vpmaddubsw(char32 unsigned_bytes, char32 signed_bytes) {
    return __builtin_astype(__builtin_ia32_pmaddubsw256(unsigned_bytes, signed_bytes), short16);
}

INLINE short8 vpmaddubsw_128(char16 unsigned_bytes, char16 signed_bytes) {
    return __builtin_ia32_pmaddubsw128(unsigned_bytes, signed_bytes);
}

/* Multiplies, and adds neighbouring products in 32 bits. */
INLINE int8 vpmaddwd(short16 a, short16 b) {
    return __builtin_astype(__builtin_ia32_pmaddwd256(a, b), int8);
}

INLINE int4 vpmaddwd_128(short8 a, short8 b) {
    return __builtin_astype(__builtin_ia32_pmaddwd128(a, b), int4);
}

/* The sign of each lane, as a bit. */
INLINE int vmovmskps(int8 values) { return __builtin_ia32_movmskps256(as_float8(values)); }

/* On AMD, this form is a plain load, while vpbroadcastd takes a turn in a vector unit. */
#define VBROADCASTSS(words, word) __asm__("vbroadcastss %1, %0" : "=v"(words) : "m"(word))

/* sums += vpmaddwd(vpmaddubsw(a, b), factors). `b_place` is "m" or "v": b in memory or in a
 * register. */
#define VPMADDUBSW_VPMADDWD(sums, a, factors, b_place, b) \
    { \
        __typeof__(sums) pairs; \
        __asm__("vpmaddubsw %4, %2, %1\n\tvpmaddwd %3, %1, %1\n\tvpaddd %1, %0, %0" \
                : "+v"(sums), "=&v"(pairs) \
                : "v"(a), "v"(factors), b_place(b)); \
    }

/* sums += vpmaddwd(a, b). */
#define VPMADDWD_VPADDD(sums, a, b) \
    { \
        __typeof__(sums) pairs; \
        __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" \
                : "+v"(sums), "=&v"(pairs) \
                : "v"(a), "v"(b)); \
    }

/* sums + vpmaddubsw(a, b). As assembly, so that the compiler keeps the order and does not run out
 * of registers. It too belongs in functions that are HOLDS_ASSEMBLY. */
INLINE short16 vpmaddubsw_vpaddw(short16 sums, uint8 unsigned_bytes, int8 signed_bytes) {
    short16 pairs;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
            : "+x"(sums), "=&x"(pairs)
            : "x"(unsigned_bytes), "x"(signed_bytes));
    return sums;
}

/* Makes the compiler work an address out. On Intel, an indexed one costs one more operation. */
#define KEEP_IN_REGISTER(pointer) __asm__("" : "+r"(pointer))
