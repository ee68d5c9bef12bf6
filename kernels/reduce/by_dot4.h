/* Sums of rows on the including variant's `dot4`: a dot product with ones adds four codes. */
#pragma once
#include "common/vectors.h"

typedef int running_sum;

INLINE running_sum add_codes(running_sum sum, VECTOR(STORED(CODE)) codes) {
    const uint4 words = as_uint4(codes);
    const uint ones = 0x01010101;
    return dot4(words.x, ones, dot4(words.y, ones, dot4(words.z, ones, dot4(words.w, ones, sum))));
}

INLINE int total_of(running_sum sum) { return sum; }

#include "reduce/row_sums.h"
