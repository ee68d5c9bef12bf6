/* A segment's row is an output, whose partials lie `step` apart. */
#include "common/segments.h"

DEFINE_TEAM_REDUCTION(team_sum, long, PLUS)

KERNEL run(OUTPUT(int, totals), OUTPUT(int, overflow), long scalar, INPUT(int, partials), long step,
           STREAMS) {
    __local long scratch[GROUP];
    const long just_too_large = (1l << 31) + 1; /* keeps the product within 64 bits */
    FOR_EACH_SEGMENT (seg) {
        const long slab = seg.row < step ? 0 : seg.row / step;
        __global const int *partials = TENSOR(partials) + slab * (row_length - 1) * step + seg.row;
        long own = 0;
        FOR_EACH_STEP (at, seg) own += partials[at * step];
        const long total = team_sum(seg, own, scratch);
        const long scaled = clamp(total, -just_too_large, just_too_large) * scalar;
        if (leads(seg)) {
            if (overflow_buffer && scaled != (int)scaled) atomic_or(TENSOR(overflow), 1);
            TENSOR(totals)[seg.row] = as_int((uint)total * (uint)scalar);
        }
    }
}
