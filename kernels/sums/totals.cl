#include "common/reduction.h"

KERNEL run(OUTPUT(int, totals), OUTPUT(int, overflow), long scalar, INPUT(int, partials), FOLD,
           SEGMENTS) {
    const segment part = THIS_SEGMENT;
    const long just_too_large = (1l << 31) + 1; /* keeps the product within 64 bits */
    FOR_EACH_STEP (output, part) {
        long total = 0;
        FOR_EACH_PARTIAL (index, output) total += TENSOR(partials)[index];
        const long scaled = clamp(total, -just_too_large, just_too_large) * scalar;
        if (overflow_buffer && scaled != (int)scaled) atomic_or(TENSOR(overflow), 1);
        TENSOR(totals)[output] = as_int((uint)total * (uint)scalar);
    }
}
