/* The five roundings of sum * scale, as docs/arithmetic.md defines them. Each result is cut off at
 * FAR_OUT, so that adding the zero point cannot overflow. */
#pragma once
#include "common/rounding.h"

typedef struct {
    floatv real;
    intv multiplier, shift;
} scales;

#ifdef SCALE
INLINE scales load_scales(parameter scale, parameter multiplier, parameter shift, long column,
                          long count) {
    int multipliers[LANES], shifts[LANES];
    FOR_EACH_LANE (lane) {
        const int2 split =
            split_scale(BINARY_AT(SCALE, scale, column + min((long)lane, count - 1)));
        multipliers[lane] = split.x;
        shifts[lane] = min(split.y, 30);
    }
    scales loaded = {(floatv)(0.0f), VLOAD(0, multipliers), VLOAD(0, shifts)};
    /* The roundings that read `real` are always given float32. */
    if (sizeof(STORED(SCALE)) == sizeof(float)) loaded.real = values_at_float(scale, column, count);
    return loaded;
}
#else
INLINE scales load_scales(parameter scale, parameter multiplier, parameter shift, long column,
                          long count) {
    scales loaded;
    loaded.multiplier = values_at_int(multiplier, column, count);
    loaded.shift = clamp_codes(values_at_int(shift, column, count), -31, 30);
    loaded.real = CONVERT(float)(loaded.multiplier) * AS(float)((loaded.shift - 31 + 127) << 23);
    return loaded;
}
#endif

INLINE longv within(longv x, long low, long high) {
    x = x < high ? x : (longv)(high);
    return x > low ? x : (longv)(low);
}

INLINE intv far_out_at_most(longv x) { return CONVERT(int)(within(x, -FAR_OUT, FAR_OUT)); }

INLINE longv shift_right_ties_up(longv x, intv shift) {
    return (x + ((longv)(1) << CONVERT(long)(shift) >> 1)) >> CONVERT(long)(shift);
}

INLINE longv high_product(intv sums, scales scale) {
    const longv factor = (longv)(1) << CONVERT(long)(max(scale.shift, (intv)(0)));
    const longv raised = within(CONVERT(long)(sums) * factor, INT_MIN, INT_MAX);
    return shift_right_ties_up(raised * CONVERT(long)(scale.multiplier), (intv)(31));
}

INLINE intv requantize_double(intv sums, scales scale) {
    const longv high = high_product(sums, scale);
    const longv tie_goes_down = (high < 0) & CONVERT(long)(scale.shift < 0);
    return far_out_at_most(shift_right_ties_up(high + tie_goes_down, max(-scale.shift, (intv)(0))));
}

INLINE intv requantize_double_up(intv sums, scales scale) {
    return far_out_at_most(
        shift_right_ties_up(high_product(sums, scale), max(-scale.shift, (intv)(0))));
}

INLINE intv requantize_single(intv sums, scales scale) {
    const longv product = CONVERT(long)(sums) * CONVERT(long)(scale.multiplier);
    return far_out_at_most(shift_right_ties_up(product, 31 - scale.shift));
}

INLINE intv requantize_half_even(intv sums, scales scale) {
    return round_half_even(CONVERT(float)(sums) * scale.real);
}

INLINE intv requantize_half_away(intv sums, scales scale) {
    return round_half_away(CONVERT(float)(sums) * scale.real);
}
