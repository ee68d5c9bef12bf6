/* A team finds its row's greatest magnitude, then quantizes the row while it is still in cache.
 * With no place for scales, it uses the fixed one. x's rows have `width` values, and zeros fill
 * the rest of the codes'. */
#include "common/segments.h"
#include "quantize/smoothing.h"

DEFINE_TEAM_REDUCTION(team_max, uint, max)

KERNEL run(INPUT(STORED(REAL), x), OUTPUT(STORED(CODE), codes), OUTPUT(float, scales),
           INPUT(float, smoothing), PARAMETER(fixed_scale), long width, SEGMENTS) {
    __local uint scratch[GROUP];
    const segment part = THIS_SEGMENT;
    __global const STORED(REAL) *row = TENSOR(x) + part.row * width;
    __global const float *divisors = SMOOTHS ? TENSOR(smoothing) : 0;
    const bool fixed = !scales_buffer;

    /* Magnitudes order as their bits do, with infinity and then NaN on top. */
    uintv magnitudes = 0;
    if (!fixed) {
        FOR_EACH_STEP (at, part) {
            const floatv reals = load_smoothed(row, divisors, at, width - at);
            magnitudes = max(magnitudes, AS(uint)(reals) & ~SIGN_BIT);
        }
    }
    const float greatest = as_float(team_max(part, max_of_lanes(magnitudes), scratch));
    const float scale =
        fixed ? value_at_float(PARAMETER_OF(fixed_scale), 0) : divide(greatest, 127.0f);
    if (!fixed && leads(part)) TENSOR(scales)[part.row] = scale;

    const int high = fixed || (scale > 0.0f && as_uint(scale) < INFINITY_BITS) ? 127 : 0;
    const int low = fixed ? -128 : -high;
    const floatv factor = (floatv)(BY_RECIPROCAL ? divide(127.0f, greatest) : scale);
    FOR_EACH_STEP (at, part) {
        const floatv reals = load_smoothed(row, divisors, at, width - at);
        const intv steps = ROUND(BY_RECIPROCAL ? reals * factor : divide_lanes(reals, factor));
        STORE_CODES(CODE, TENSOR(codes) + part.row * row_length + at, part.end - at,
                    clamp_codes(steps, low, high));
    }
}
