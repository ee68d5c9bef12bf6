/* AArch64's sdot and udot by element, for operands of one sign. SDOT_BY_ELEMENT adds to each of
 * four sums the dot product of its own word of b with one word of a, which a literal names. */
#pragma once
#include "common/emulation.h"
#include "common/same_sign.h"

#ifdef EMULATE
#define DOT_OF_WORDS(b, a, sum) as_int(same_sign_dot(AS_CODES(b), AS_CODES(a), AS_SUM(sum)))

INLINE int4 emulated_dots(int4 sums, int4 b, int a) {
    return (int4)(DOT_OF_WORDS(b.x, a, sums.x), DOT_OF_WORDS(b.y, a, sums.y),
                  DOT_OF_WORDS(b.z, a, sums.z), DOT_OF_WORDS(b.w, a, sums.w));
}

#define SDOT_BY_ELEMENT(sums, b, a, word) sums = emulated_dots(sums, b, (a).s##word)
#else
#if IS_SIGNED(B)
#define MNEMONIC "sdot"
#else
#define MNEMONIC "udot"
#endif

/* PoCL takes a processor that it does not know for one without the instruction. The assemblers of
 * LLVM 14 and 15 ignore "+dotprod", and heed an .arch only if it names an extension that they know.
 * Armv8.4 includes the dot products. */
#define SDOT_BY_ELEMENT(sums, b, a, word) \
    __asm__(".arch armv8.4-a+simd\n" MNEMONIC " %0.4s, %1.16b, %2.4b[" #word "]" \
            : "+w"(sums) \
            : "w"(b), "w"(a))
#endif
