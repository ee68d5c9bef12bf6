#include "calibrate/calibration.h"
#include "common/segments.h"

KERNEL run(OUTPUT(float, scales), OUTPUT(STORED(CODE), zero_points), INPUT(float, errors),
           INPUT(float, codes_below), INPUT(float, widest_scales), long low, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (channel, seg) {
        __global const float *errors = TENSOR(errors) + channel * CANDIDATES;
        const float widest = TENSOR(widest_scales)[channel];
        int best = 0;
        for (int each = 1; each < CANDIDATES; each++) {
            if (errors[each] < errors[best] && divide(widest, shrinkage_of(each)) > 0.0f)
                best = each;
        }
        TENSOR(scales)[channel] = divide(widest, shrinkage_of(best));
        TENSOR(zero_points)
        [channel] = (STORED(CODE))(low + (int)TENSOR(codes_below)[channel * CANDIDATES + best]);
    }
}
