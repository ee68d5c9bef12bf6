/* A team finds its row's greatest magnitude, then quantizes the row while it is still in cache. */
#include "common/rounding.h"
#include "common/segments.h"

DEFINE_TEAM_REDUCTION(team_max, uint, max)

KERNEL run(INPUT(STORED(REAL), x), OUTPUT(char, codes), OUTPUT(float, scales), SEGMENTS) {
    __local uint scratch[GROUP];
    const segment part = THIS_SEGMENT;
    const long row = part.row * row_length;

    /* Magnitudes order as their bits do, with infinity and then NaN on top. */
    uintv magnitudes = 0;
    FOR_EACH_STEP (at, part) {
        const floatv reals = LOAD_REALS(REAL, TENSOR(x) + row + at, part.end - at);
        magnitudes = max(magnitudes, AS(uint)(reals) & ~SIGN_BIT);
    }
    const float greatest = as_float(team_max(part, max_of_lanes(magnitudes), scratch));
    const float scale = divide(greatest, 127.0f);
    if (leads(part)) TENSOR(scales)[part.row] = scale;

    const int limit = scale > 0.0f && as_uint(scale) < INFINITY_BITS ? 127 : 0;
    const floatv factor = (floatv)(BY_RECIPROCAL ? divide(127.0f, greatest) : scale);
    FOR_EACH_STEP (at, part) {
        const floatv reals = LOAD_REALS(REAL, TENSOR(x) + row + at, part.end - at);
        const intv steps = ROUND(BY_RECIPROCAL ? reals * factor : divide_lanes(reals, factor));
        STORE_CODES(dtype_int8, TENSOR(codes) + row + at, part.end - at,
                    clamp_codes(steps, -limit, limit));
    }
}
