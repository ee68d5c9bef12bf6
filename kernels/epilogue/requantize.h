/* The roundings of sum * scale, as docs/reference/arithmetic.md defines them. Each result is
 * cut off at FAR_OUT, so that adding the zero point cannot overflow. */
#pragma once
#include "common/rounding.h"

#define requantize_float64_takes_float64 1
#if defined(REQUANTIZE) && JOIN(REQUANTIZE, _takes_float64)
#define IN_FLOAT64
#include "common/float64.h"
#endif

typedef struct {
    floatv as_float32;
    intv multiplier, shift;
#ifdef IN_FLOAT64
    binary_float as_float64[LANES];
#endif
} scales;

INLINE scales fixed_point(int multiplier, int shift) {
    const scales scale = {(floatv)(0.0f), (intv)(multiplier), (intv)(shift)};
    return scale;
}

#define requantize_half_even_takes_floats 1
#define requantize_half_away_takes_floats 1

INLINE floatv float_scale_of(intv multiplier, intv shift) {
    return CONVERT(float)(multiplier) * AS(float)((shift - 31 + 127) << 23);
}

#if defined(IN_FLOAT64)
INLINE scales load_scales(parameter scale, parameter multiplier, parameter shift, long column,
                          long count) {
    scales loaded = fixed_point(0, 0);
    FOR_EACH_LANE (lane) {
        const long at = column + min((long)lane, count - 1);
#ifdef SCALE
        loaded.as_float64[lane] = BINARY_AT(SCALE, scale, at);
#else
        const int exponent = clamp(value_at_int(shift, at), -31, 30) - 31;
        loaded.as_float64[lane] = float64_product(
            value_at_int(multiplier, at), binary_of_float(as_float((exponent + 127) << 23)));
#endif
    }
    return loaded;
}
#elif defined(SCALE)
/* The host gives the float roundings float32 scales, and the others a single one of either type. */
INLINE scales load_scales(parameter scale, parameter multiplier, parameter shift, long column,
                          long count) {
#if JOIN(REQUANTIZE, _takes_floats)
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
    loaded.as_float32 = float_scale_of(loaded.multiplier, loaded.shift);
    return loaded;
}
#endif

INLINE longv shift_right_ties_up(longv x, longv shift) {
    return (x + ((longv)(1) << shift >> 1)) >> shift;
}

#if ON_CPU && LANES == 16 && defined(__AVX2__)
#define MULTIPLIES_EVEN_LANES /* where they lie, in one instruction */
INLINE long8 product_of_even_lanes(int16 a, int16 b) {
    return (as_long8(as_ulong8(a) << 32) >> 32) * (as_long8(as_ulong8(b) << 32) >> 32);
}
#elif defined(ON_AMPERE)
#include "arch/nvidia/arithmetic.h"
#endif

#if ON_CPU && LANES == 16 && defined(__AVX2__)
#include "arch/x86/avx2.h"
INLINE bool all_negative(intv values) { return vmovmskps(values.lo & values.hi) == 0xff; }
#else
INLINE bool all_negative(intv values) { return max_of_lanes(AS(uint)(~values)) < SIGN_BIT; }
#endif

/* (sums * multiplier + nudge) >> 31. */
INLINE intv nudged_high_half(intv sums, intv multiplier, long nudge) {
#ifdef MULTIPLIES_EVEN_LANES
    const long8 even = product_of_even_lanes(sums, multiplier) + nudge;
    const long8 odd =
        product_of_even_lanes(sums.s1133557799bbddff, multiplier.s1133557799bbddff) + nudge;
    return __builtin_shufflevector(as_int16(as_ulong8(even) >> 31), as_int16(odd << 1), 0, 17, 2,
                                   19, 4, 21, 6, 23, 8, 25, 10, 27, 12, 29, 14, 31);
#else
    return CONVERT(int)((CONVERT(long)(sums) * CONVERT(long)(multiplier) + nudge) >> 31);
#endif
}

/* A multiplier is never negative, so the result is above INT_MIN and below INT_MAX. */
INLINE intv rounded_high_half(intv sums, intv multiplier) {
#ifdef ON_AMPERE
    int lanes[LANES], by[LANES];
    VSTORE(sums, 0, lanes);
    VSTORE(multiplier, 0, by);
    FOR_EACH_LANE (lane) lanes[lane] = (int)(mad_wide_plus_half(lanes[lane], by[lane]) >> 31);
    return VLOAD(0, lanes);
#else
    return nudged_high_half(sums, multiplier, 1 << 30);
#endif
}

/* The first of two roundings. */
INLINE intv high_product(intv sums, scales scale) {
    const intv left = max(scale.shift, (intv)(0)), limit = (intv)(INT_MAX) >> left;
    intv raised = AS(int)(AS(uint)(sums) << AS(uint)(left));
    raised = sums > limit ? (intv)(INT_MAX) : raised;
    raised = sums < ~limit ? (intv)(INT_MIN) : raised;
    return rounded_high_half(raised, scale.multiplier);
}

/* The second. `ties_down` is -1 in the lanes where a tie goes down, and 0 elsewhere. The last bit
 * is shifted out apart, since that is the one that rounds. */
INLINE intv shifted_right(intv high, scales scale, intv ties_down) {
    const intv right = max(-scale.shift, (intv)(0)), last = min(right, (intv)(1));
    const intv rounded = (((high - (ties_down & last)) >> (right - last)) + last) >> last;
    return clamp_codes(rounded, -FAR_OUT, FAR_OUT);
}

INLINE intv requantize_double(intv sums, scales scale) {
    const intv high = high_product(sums, scale);
    return shifted_right(high, scale, high >> 31);
}

INLINE intv requantize_double_up(intv sums, scales scale) {
    return shifted_right(high_product(sums, scale), scale, (intv)(0));
}

/* Both of those with the zero point and clamp, in half the steps, if every shift is negative. */
#define requantize_double_is_twofold 1
#define requantize_double_up_is_twofold 2
#if defined(REQUANTIZE) && JOIN(REQUANTIZE, _is_twofold)
#define ROUNDS_TWICE
INLINE VECTOR(STORED(RESULT)) scaled_down(intv sums, scales scale, int zero_point, int low,
                                          int high) {
    intv first = rounded_high_half(sums, scale.multiplier);
    if (JOIN(REQUANTIZE, _is_twofold) == 1) first += first >> 31;
    const intv halves = first >> ~scale.shift;
    const int least = 2 * (low - zero_point), most = 2 * (high - zero_point);
    const int added = 2 * zero_point + 1;
    if (!ON_CPU || sizeof(STORED(RESULT)) > 1)
        return CONVERT(STORED(RESULT))((clamp_codes(halves, least, most) + added) >> 1);
    typedef VECTOR(short) shortv;
    const shortv narrow = CONVERT(short)(clamp_codes(halves, SHRT_MIN, SHRT_MAX));
    const shortv within = min(max(narrow, (shortv)((short)least)), (shortv)((short)most));
    return CONVERT(STORED(RESULT))((within + (shortv)((short)added)) >> 1);
}
#endif

INLINE intv requantize_single(intv sums, scales scale) {
    const longv product = CONVERT(long)(sums) * CONVERT(long)(scale.multiplier);
    const longv rounded = shift_right_ties_up(product, CONVERT(long)(31 - scale.shift));
    return CONVERT(int)(min(max(rounded, (longv)(-FAR_OUT)), (longv)(FAR_OUT)));
}

INLINE intv requantize_half_even(intv sums, scales scale) {
    return round_half_even(CONVERT(float)(sums) * scale.as_float32);
}

/* With its zero point and clamp. Whole bounds can be applied ahead of the rounding, at half the
 * cost. */
#define requantize_half_even_clamps_early 1
INLINE intv clamped_half_even(intv sums, scales scale, int zero_point, int low, int high) {
    const floatv floats = CONVERT(float)(sums) * scale.as_float32;
    return nearest_even(
               clamp_floats(floats, (float)(low - zero_point), (float)(high - zero_point))) +
           zero_point;
}

INLINE intv requantize_half_away(intv sums, scales scale) {
    return round_half_away(CONVERT(float)(sums) * scale.as_float32);
}

#ifdef IN_FLOAT64
/* Rounds the product to float64, and that to an integer with ties away from zero. */
INLINE intv wide_requantize_float64(longv sums, scales scale) {
    long lanes[LANES];
    VSTORE(sums, 0, lanes);
    FOR_EACH_LANE (lane) {
        const binary_float product = float64_product(abs(lanes[lane]), scale.as_float64[lane]);
        const long steps = (long)min((to_fixed_point(product, 1) + 1) >> 1, (ulong)FAR_OUT);
        lanes[lane] = lanes[lane] < 0 ? -steps : steps;
    }
    return CONVERT(int)(VLOAD(0, lanes));
}

INLINE intv requantize_float64(intv sums, scales scale) {
    return wide_requantize_float64(CONVERT(long)(sums), scale);
}
#endif
