/* The words of a depthwise layer, in the forms that this machine multiplies. `word_taps` is a
 * constant wherever these functions are inlined, and they belong in ones that are HOLDS_ASSEMBLY.
 */
#pragma once
#include "chain/dot.h"
#include "common/lines.h"

#if defined(CHAIN_VNNI) || defined(CHAIN_SDOT)
#define HAS_DOT 1
#else
#define HAS_DOT 0
#endif
#define SHORTS_IN_A_WORD (X86_BITS ? 2 : 1)

/* A word of one tap takes only the first half. */
typedef union {
    int16 of[4];
    short16 single[4];
} word;

INLINE void spread(word *to, const line taps[], int word_taps) {
    if (word_taps == 4) {
        const line shift = line_of_byte(DOT_SHIFT);
        weave(to->of, taps[0] ^ shift, taps[1] ^ shift, taps[2] ^ shift, taps[3] ^ shift);
        return;
    }
#if X86_BITS
    const line pairs[2] = {vpunpcklbw(taps[0], taps[1]), vpunpckhbw(taps[0], taps[1])};
    FOR_EACH_QUARTER (i)
        to->of[i] = i % 2 ? vpunpckhbw(pairs[i / 2], 0) : vpunpcklbw(pairs[i / 2], 0);
#else
    FOR_EACH_QUARTER (i) to->single[i] = convert_short16(quarter_of(taps[0], i));
#endif
}

#define BY_REGISTERS(instruction, sums, x, weights) \
    words parts[REGISTERS]; \
    UNROLLED for (int i = 0; i < REGISTERS; i++) \
        parts[i] = instruction(register_of(sums, i), register_of(x, i), register_of(weights, i)); \
    return joined(parts)

#if HAS_DOT
INLINE int16 add_bytes(int16 sums, int16 x, int16 weights) {
    BY_REGISTERS(add_dot, sums, x, weights);
}
#endif

/* For one quarter. */
INLINE int16 multiply_add(int16 sums, const word *x, __global const word *weights, int quarter,
                          int word_taps) {
#if HAS_DOT
    if (word_taps == 4) return add_bytes(sums, x->of[quarter], weights->of[quarter]);
#endif
#if defined(CHAIN_VNNI)
    BY_REGISTERS(vpdpwssd, sums, x->of[quarter], weights->of[quarter]);
#elif X86_BITS
    return as_int16(as_uint16(sums) +
                    as_uint16(vpmaddwd_line(x->of[quarter], weights->of[quarter])));
#else
    const int16 products =
        convert_int16(x->single[quarter]) * convert_int16(weights->single[quarter]);
    return as_int16(as_uint16(sums) + as_uint16(products));
#endif
}
