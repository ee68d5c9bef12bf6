/* A dot product with ones. A pair's sum is far from where vpmaddubsw saturates. */
#include "common/vectors.h"

typedef int4 running_sum;

INLINE running_sum add_codes(running_sum sum, VECTOR(STORED(CODE)) codes) {
    const int4 ones = (int4)(0x01010101);
    const int4 unsigned_bytes = IS_SIGNED(CODE) ? ones : as_int4(codes);
    const int4 signed_bytes = IS_SIGNED(CODE) ? as_int4(codes) : ones;
    int4 pairs, quads;
    __asm__("vpmaddubsw %2, %1, %0" : "=x"(pairs) : "x"(unsigned_bytes), "x"(signed_bytes));
    __asm__("vpmaddwd %2, %1, %0" : "=x"(quads) : "x"(pairs), "x"((int4)(0x00010001)));
    return sum + quads;
}

INLINE int total_of(running_sum sum) { return sum.x + sum.y + sum.z + sum.w; }

#include "sums/rows.h"
