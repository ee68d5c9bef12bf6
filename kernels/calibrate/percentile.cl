#include "calibrate/calibration.h"
#include "common/segments.h"

/* The top of the lowest bin that has no more than `clippable` values above it. */
INLINE uint bound(__global const ulong *counts, bool below, bool above, uint amax,
                  ulong clippable) {
    ulong passed = 0;
    for (int bin = (int)(amax >> BIN_SHIFT); bin > 0; bin--) {
        passed += (below ? counts[NEGATIVE_BINS + bin] : 0) + (above ? counts[bin] : 0);
        if (passed > clippable) return top_of(bin, amax);
    }
    return 0;
}

KERNEL run(OUTPUT(uint, narrowed), INPUT(ulong, counts), INPUT(uint, range), long symmetric,
           long clippable, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (channel, seg) {
        __global const ulong *counts = TENSOR(counts) + channel * BINS;
        const uint2 amax = amax_of(TENSOR(range), row_length, channel);
        uint2 bounds;
        if (symmetric) {
            bounds = (uint2)(bound(counts, true, true, max(amax.x, amax.y), clippable));
        } else {
            bounds = (uint2)(bound(counts, true, false, amax.x, clippable / 2),
                             bound(counts, false, true, amax.y, clippable / 2));
        }
        if (bounds.x == 0 && bounds.y == 0) bounds = amax;
        store_amax(TENSOR(narrowed), row_length, channel, bounds);
    }
}
