/* A dot product with ones. A pair's sum is far from where vpmaddubsw saturates. */
#include "arch/x86/avx2.h"
#include "common/vectors.h"

typedef int4 running_sum;

INLINE running_sum add_codes(running_sum sum, VECTOR(STORED(CODE)) codes) {
    const char16 ones = (char16)(1), bytes = as_char16(codes);
    const short8 pairs =
        IS_SIGNED(CODE) ? vpmaddubsw_128(ones, bytes) : vpmaddubsw_128(bytes, ones);
    return sum + vpmaddwd_128(pairs, (short8)(1));
}

INLINE int total_of(running_sum sum) { return sum.x + sum.y + sum.z + sum.w; }

#include "reduce/row_sums.h"
