/* The words of a depthwise layer, in the form that this machine multiplies. All of this belongs in
 * functions that are HOLDS_ASSEMBLY. */
#pragma once
#include "common/lines.h"

#if X86_BITS
typedef int16 word_quarter;

INLINE void spread(word_quarter to[4], const line taps[], int word_taps) {
    if (word_taps == 4) {
        weave(to, taps[0], taps[1], taps[2], taps[3]);
        return;
    }
    const line pairs[2] = {vpunpcklbw(taps[0], taps[1]), vpunpckhbw(taps[0], taps[1])};
    FOR_EACH_QUARTER (i) to[i] = i % 2 ? vpunpckhbw(pairs[i / 2], 0) : vpunpcklbw(pairs[i / 2], 0);
}
#else
typedef short16 word_quarter;

INLINE void spread(word_quarter to[4], const line taps[], int word_taps) {
    FOR_EACH_QUARTER (i) to[i] = convert_short16(quarter_of(taps[0], i));
}
#endif

typedef struct {
    word_quarter of[4];
} word;

#ifdef CHAIN_VNNI
#include "arch/x86/vnni.h"
#if WORDS == 16
#define ON_QUARTERS(instruction, sums, a, b) instruction(sums, a, b)
#else
#define ON_QUARTERS(instruction, sums, a, b) \
    (int16)(instruction(sums.lo, a.lo, b.lo), instruction(sums.hi, a.hi, b.hi))
#endif
#define HAS_VNNI true
#else
#define HAS_VNNI false
#endif

INLINE int16 multiply_add(int16 sums, word_quarter x, word_quarter weights, int word_taps) {
#if defined(CHAIN_VNNI)
    return word_taps == 4 ? ON_QUARTERS(vpdpbusd, sums, x, weights)
                          : ON_QUARTERS(vpdpwssd, sums, x, weights);
#elif X86_BITS
    return as_int16(as_uint16(sums) + as_uint16(vpmaddwd_line(x, weights)));
#else
    return as_int16(as_uint16(sums) + as_uint16(convert_int16(x) * convert_int16(weights)));
#endif
}
