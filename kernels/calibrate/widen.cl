#include "calibrate/calibration.h"
#include "common/reduction.h"

KERNEL run(OUTPUT(uint, range), OUTPUT(int, not_finite), INPUT(uint, previous),
           INPUT(uint2, partials), FOLD, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    FOR_EACH_STEP (channel, part) {
        uint2 peaks = 0;
        if (previous_buffer) peaks = peaks_of(TENSOR(previous), count, channel);
        FOR_EACH_PARTIAL (index, channel) peaks = max(peaks, TENSOR(partials)[index]);
        if (max(peaks.x, peaks.y) >= INFINITY_BITS) atomic_or(TENSOR(not_finite), 1);
        store_peaks(TENSOR(range), count, channel, peaks);
    }
}
