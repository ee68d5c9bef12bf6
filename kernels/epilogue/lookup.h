/* A table of 256 codes, whose first entry is for the least code. */
#pragma once
#include "common/vectors.h"

/* The sign bit is 128 for int8 codes and 0 for uint8. */
INLINE VECTOR(uchar) looked_up(__global const uchar *table, VECTOR(uchar) codes, int sign_bit) {
    uchar lanes[LANES];
    VSTORE(codes, 0, lanes);
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = table[lanes[lane] ^ sign_bit];
    return VLOAD(0, lanes);
}
