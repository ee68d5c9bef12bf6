/* sum + the dot product of four codes of type A and four of type B, wrapping, in plain C. */
#pragma once
#include "common/types.h"

#define CODES_IN(dtype, word) convert_int4(JOIN(JOIN(as_, STORED(dtype)), 4)(word))

INLINE int dot4(uint a, uint b, int sum) {
    const int4 products = CODES_IN(A, a) * CODES_IN(B, b);
    int2 pairs = products.even + products.odd;
#ifdef SATURATES_PAIRS
    pairs = clamp(pairs, SHRT_MIN, SHRT_MAX);
#endif
    return as_int((uint)sum + (uint)(pairs.x + pairs.y));
}
