/* What a calibrator keeps.
 *
 * Its range is [2, channels]: min(x, 0), then max(x, 0). Its counts are [channels, BINS], and a
 * value's bin is the upper half of its float32 bits. No bin ever moves, so the counts do not depend
 * on how the values came in batches. Each sign's lowest bin stands for zero and stays empty. */
#pragma once
#include "common/soft_float.h"

#define BINS 65536
#define BIN_SHIFT 16
#define BINS_PER_OCTAVE 128
#define NEGATIVE_BINS 32768 /* the first of them */

/* The bits of a channel's amax below zero, and above. */
INLINE uint2 amax_of(__global const uint *range, long channels, long channel) {
    return (uint2)(range[channel] & ~SIGN_BIT, range[channels + channel]);
}

INLINE void store_amax(__global uint *range, long channels, long channel, uint2 amax) {
    range[channel] = amax.x ? amax.x | SIGN_BIT : 0;
    range[channels + channel] = amax.y;
}

/* The bits of the greatest magnitude that a bin can hold. */
INLINE uint top_of(int bin, uint amax) { return min(((uint)(bin + 1) << BIN_SHIFT) - 1, amax); }

/* The search for the least error divides min-max's scale by each of these: 64 to an octave. */
#define CANDIDATES 1024
INLINE float shrinkage_of(int candidate) { return as_float(as_int(1.0f) + (candidate << 17)); }
