#include "calibrate/calibration.h"
#include "common/segments.h"

/* The top of the lowest bin that has no more than `clippable` values above it. */
INLINE uint bound(__global const ulong *counts, bool below, bool above, uint peak,
                  ulong clippable) {
    ulong passed = 0;
    for (int bin = (int)(peak >> BIN_SHIFT); bin > 0; bin--) {
        passed += (below ? counts[NEGATIVE_BINS + bin] : 0) + (above ? counts[bin] : 0);
        if (passed > clippable) return top_of(bin, peak);
    }
    return 0;
}

KERNEL run(OUTPUT(uint, narrowed), INPUT(ulong, counts), INPUT(uint, range), long symmetric,
           long clippable, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    FOR_EACH_STEP (channel, part) {
        __global const ulong *counts = TENSOR(counts) + channel * BINS;
        const uint2 peaks = peaks_of(TENSOR(range), row_length, channel);
        uint2 bounds;
        if (symmetric) {
            bounds = (uint2)(bound(counts, true, true, max(peaks.x, peaks.y), clippable));
        } else {
            bounds = (uint2)(bound(counts, true, false, peaks.x, clippable / 2),
                             bound(counts, false, true, peaks.y, clippable / 2));
        }
        if (bounds.x == 0 && bounds.y == 0) bounds = peaks;
        store_peaks(TENSOR(narrowed), row_length, channel, bounds);
    }
}
