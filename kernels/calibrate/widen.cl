#include "calibrate/calibration.h"
#include "common/reduction.h"

KERNEL run(OUTPUT(uint, range), OUTPUT(int, not_finite), INPUT(uint, previous),
           INPUT(uint2, partials), FOLD, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (channel, seg) {
        uint2 amax = 0;
        if (previous_buffer) amax = amax_of(TENSOR(previous), count, channel);
        FOR_EACH_PARTIAL (index, channel) amax = max(amax, TENSOR(partials)[index]);
        if (max(amax.x, amax.y) >= INFINITY_BITS) atomic_or(TENSOR(not_finite), 1);
        store_amax(TENSOR(range), count, channel, amax);
    }
}
