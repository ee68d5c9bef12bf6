/* The five roundings of sum * scale, as docs/arithmetic.md defines them. Each result is cut off at
 * FAR_OUT, so that adding the zero point cannot overflow. */
#pragma once
#include "common/rounding.h"

typedef struct {
    floatv real;
    intv multiplier, shift;
} scales;

#define requantize_half_even_takes_reals 1
#define requantize_half_away_takes_reals 1

#ifdef SCALE
/* The host gives the float roundings float32 scales, and the others a single one of either type. */
INLINE scales load_scales(parameter scale, parameter multiplier, parameter shift, long column,
                          long count) {
#if JOIN(REQUANTIZE, _takes_reals)
    const scales loaded = {values_at_float(scale, column, count), (intv)(0), (intv)(0)};
#else
    const int2 split = split_scale(BINARY_AT(SCALE, scale, 0));
    const scales loaded = {(floatv)(0.0f), (intv)(split.x), (intv)(min(split.y, 30))};
#endif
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

INLINE longv shift_right_ties_up(longv x, longv shift) {
    return (x + ((longv)(1) << shift >> 1)) >> shift;
}

/* The first of two roundings. A multiplier is never negative, so the result fits int32. */
INLINE intv high_product(intv sums, scales scale) {
    const intv left = max(scale.shift, (intv)(0)), limit = (intv)(INT_MAX) >> left;
    intv raised = AS(int)(AS(uint)(sums) << AS(uint)(left));
    raised = sums > limit ? (intv)(INT_MAX) : raised;
    raised = sums < ~limit ? (intv)(INT_MIN) : raised;
    const longv product = CONVERT(long)(raised) * CONVERT(long)(scale.multiplier);
    return CONVERT(int)(shift_right_ties_up(product, (longv)(31)));
}

/* The second. `ties_down` is -1 in the lanes where a tie goes down, and 0 elsewhere. */
INLINE intv shifted_right(intv high, scales scale, intv ties_down) {
    const intv right = max(-scale.shift, (intv)(0));
    const uintv unit = (uintv)(1) << AS(uint)(right);
    const uintv nudged = (AS(uint)(high) & (unit - 1)) + ((unit + AS(uint)(ties_down)) >> 1);
    return clamp_codes(high >> right, -FAR_OUT, FAR_OUT) + AS(int)(nudged >> AS(uint)(right));
}

INLINE intv requantize_double(intv sums, scales scale) {
    const intv high = high_product(sums, scale);
    return shifted_right(high, scale, high >> 31);
}

INLINE intv requantize_double_up(intv sums, scales scale) {
    return shifted_right(high_product(sums, scale), scale, (intv)(0));
}

INLINE intv requantize_single(intv sums, scales scale) {
    const longv product = CONVERT(long)(sums) * CONVERT(long)(scale.multiplier);
    const longv rounded = shift_right_ties_up(product, CONVERT(long)(31 - scale.shift));
    return CONVERT(int)(min(max(rounded, (longv)(-FAR_OUT)), (longv)(FAR_OUT)));
}

INLINE intv requantize_half_even(intv sums, scales scale) {
    return round_half_even(CONVERT(float)(sums) * scale.real);
}

/* With its zero point and clamp. Whole bounds can be applied ahead of the rounding, at half the
 * cost. */
#define requantize_half_even_clamps_early 1
INLINE intv clamped_half_even(intv sums, scales scale, int zero_point, int low, int high) {
    const floatv reals = CONVERT(float)(sums) * scale.real;
    return nearest_even(clamp_reals(reals, (float)(low - zero_point), (float)(high - zero_point))) +
           zero_point;
}

INLINE intv requantize_half_away(intv sums, scales scale) {
    return round_half_away(CONVERT(float)(sums) * scale.real);
}
