#include "common/reduction.h"
#include "common/soft_float.h"

/* With `any_scale`, the formulas hold even for one of 0 or infinity, as in ONNX Runtime. */
KERNEL run(OUTPUT(float, scales), OUTPUT(STORED(CODE), zero_points), OUTPUT(int, not_finite),
           long low, long high, long symmetric, long any_scale, INPUT(uint2, partials), FOLD,
           SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const int levels = (int)(high - low);
    FOR_EACH_STEP (output, seg) {
        uint2 range = 0;
        FOR_EACH_PARTIAL (index, output) range = max(range, TENSOR(partials)[index]);
        const float below = as_float(range.x), above = as_float(range.y);
        float scale = symmetric ? divide(as_float(max(range.x, range.y)), (float)(levels / 2))
                                : divide(above + below, (float)levels);
        if (any_scale ? !(range.x | range.y) : scale == 0.0f) scale = 1.0f;
        const bool finite = (as_uint(scale) & ~SIGN_BIT) < INFINITY_BITS;
        if (!finite && not_finite_buffer) atomic_or(TENSOR(not_finite), 1);

        const int steps =
            finite || any_scale ? (int)rint(fmin(divide(below, scale), (float)levels)) : 0;
        TENSOR(scales)[output] = scale;
        TENSOR(zero_points)[output] = (STORED(CODE))(low + (symmetric ? levels / 2 + 1 : steps));
    }
}
