/* From sums of codes to the codes of an average pool, and to those of a mean. */
#pragma once
#include "epilogue/requantize.h"

/* A quotient's size is 2**15 at most. A CPU cannot divide vectors of integers, so it mends a guess
 * that is off by one at most. */
INLINE intv quotient_ties_away(intv sums, int count) {
    const intv sign = sums >> 31, size = (sums ^ sign) - sign + count / 2;
#if ON_CPU
    const intv guess = CONVERT(int)(CONVERT(float)(size) * (1.0f / (float)count));
    const intv rest = AS(int)(AS(uint)(size) - AS(uint)(guess) * (uint)count);
    return ((guess + (rest < 0) - (rest >= count)) ^ sign) - sign;
#else
    return ((size / count) ^ sign) - sign;
#endif
}

/* `fixed` is a multiplier, a shift, the sum of the inputs' zero points and the result's zero point.
 * `floating` is a scale and an offset, which take the place of the first two unless that scale is
 * 0. */
INLINE intv mean_codes(intv sums, int4 fixed, float2 floating) {
    sums -= fixed.z;
    if (floating.x == 0.0f) return requantize_double(sums, fixed_point(fixed.x, fixed.y)) + fixed.w;
    return round_half_even(CONVERT(float)(sums) * floating.x + floating.y) + fixed.w;
}

/* Of a sum of the inputs' values, taken in order in float32. */
INLINE intv float_average_codes(floatv total, int count, float out_scale, int zero_point) {
    const floatv mean = divide_lanes(total, (floatv)((float)count));
    return round_half_even(divide_lanes(mean, (floatv)(out_scale)) + (float)zero_point);
}
