/* Compute Library's three output stages, as docs/reference/compute-library.md defines them. A shift
 * goes right, and each stage adds the offset in its own place. */
#pragma once
#include "epilogue/requantize.h"

INLINE scales load_raw_scales(parameter scale, parameter multiplier, parameter shift, long column,
                              long count) {
    const scales loaded = {values_at_float(scale, column, count),
                           values_at_int(multiplier, column, count),
                           values_at_int(shift, column, count)};
    return loaded;
}

INLINE intv quantize_down(intv sums, scales scale, int offset) {
    return AS(int)((AS(uint)(sums) + (uint)offset) * AS(uint)(scale.multiplier)) >> scale.shift;
}

INLINE longv within(longv x, long low, long high) {
    return min(max(x, (longv)(low)), (longv)(high));
}

/* The shift to the left wraps, where Requantize's saturates. */
INLINE intv quantize_down_fixedpoint(intv sums, scales scale, int offset) {
    const intv raised = AS(int)(AS(uint)(sums) << AS(uint)(max(-scale.shift, (intv)(0))));
    const longv product = CONVERT(long)(raised) * CONVERT(long)(scale.multiplier);
    const longv high = within(shift_right_ties_up(product, (longv)(31)), INT_MIN, INT_MAX);
    const longv sign = high >> 63, right = CONVERT(long)(max(scale.shift, (intv)(0)));
    const longv rounded = (shift_right_ties_up((high ^ sign) - sign, right) ^ sign) - sign;
    return CONVERT(int)(within(rounded + (long)offset, -FAR_OUT, FAR_OUT));
}

INLINE intv quantize_down_float(intv sums, scales scale, int offset) {
    return round_half_away(CONVERT(float)(sums) * scale.as_float32 + (float)offset);
}
