/* AArch64's sdot of whole vectors. It belongs in functions that are HOLDS_ASSEMBLY, and
 * arch/arm/sdot.h gives the reason for the directive. */
#pragma once
#include "common/types.h"

/* Adds four products of signed bytes to each sum, and wraps. */
INLINE int4 sdot(int4 sums, int4 a, int4 b) {
#ifdef EMULATE
    const int16 products = convert_int16(as_char16(a)) * convert_int16(as_char16(b));
    const int8 pairs = products.even + products.odd;
    sums = as_int4(as_uint4(sums) + as_uint4(pairs.even + pairs.odd));
#else
    __asm__(".arch armv8.4-a+simd\nsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
#endif
    return sums;
}
