/* The epilogue for the 64-bit sums of int16 codes. A kernel brings each as two int32 sums, which
 * stand for 256 * high + low. Where a sum fits int32, every stage gives what it does for int32. */
#pragma once
#include "epilogue/epilogue.h"

INLINE longv clamp_sums(longv sums, longv low, longv high) { return min(max(sums, low), high); }

INLINE intv brought_near(longv steps) {
    return CONVERT(int)(clamp_sums(steps, (longv)(-FAR_OUT), (longv)(FAR_OUT)));
}

/* (sums * multiplier + nudge) >> 31, whose product has up to 95 bits. */
INLINE longv wide_high_half(longv sums, intv multiplier, intv nudge) {
    const VECTOR(ulong) low = CONVERT(ulong)(CONVERT(uint)(sums) & (uint)INT_MAX);
    const VECTOR(ulong) by = CONVERT(ulong)(AS(uint)(multiplier));
    return (sums >> 31) * AS(long)(by) +
           AS(long)((low * by + CONVERT(ulong)(AS(uint)(nudge))) >> 31);
}

/* A positive shift is applied ahead of the product, and saturates at `most`. */
INLINE longv raised_sums(longv sums, intv shift, long most) {
    if (all_negative(shift - 1)) return sums;
    const longv left = CONVERT(long)(max(shift, (intv)(0))), limit = (longv)(most) >> left;
    longv raised = AS(long)(AS(ulong)(sums) << AS(ulong)(left));
    raised = sums > limit ? (longv)(most) : raised;
    raised = sums < ~limit ? (longv)(~most) : raised;
    return left > 0 ? raised : sums;
}

INLINE longv wide_high_product(longv sums, scales scale) {
    return wide_high_half(raised_sums(sums, scale.shift, INT_MAX), scale.multiplier,
                          (intv)(1 << 30));
}

/* `ties_down` is -1 in the lanes where a tie goes down, and 0 elsewhere. */
INLINE intv wide_shifted_right(longv high, scales scale, intv ties_down) {
    const intv right = max(-scale.shift, (intv)(0));
    const intv nudge = AS(int)((uintv)(1) << AS(uint)(right) >> 1) + (ties_down & (right > 0));
    return brought_near((high + CONVERT(long)(nudge)) >> CONVERT(long)(right));
}

INLINE intv wide_requantize_double(longv sums, scales scale) {
    const longv high = wide_high_product(sums, scale);
    return wide_shifted_right(high, scale, CONVERT(int)(high >> 63));
}

INLINE intv wide_requantize_double_up(longv sums, scales scale) {
    return wide_shifted_right(wide_high_product(sums, scale), scale, (intv)(0));
}

/* Of the two steps, only the last that drops any bits rounds. */
INLINE intv wide_requantize_single(longv sums, scales scale) {
    const longv high = wide_high_half(raised_sums(sums, scale.shift, LONG_MAX), scale.multiplier,
                                      (scale.shift >= 0) & 1 << 30);
    return wide_shifted_right(high, scale, (intv)(0));
}

INLINE intv wide_requantize_half_even(longv sums, scales scale) {
    return round_half_even(CONVERT(float)(sums) * scale.as_float32);
}

INLINE intv wide_requantize_half_away(longv sums, scales scale) {
    return round_half_away(CONVERT(float)(sums) * scale.as_float32);
}

INLINE results wide_results_of(const epilogue *stage, const row_terms *row,
                               const column_terms *columns, longv raw) {
    const longv sums =
        AS(long)((AS(ulong)(raw) + columns->wide_bias) << stage->spare_bits) >> stage->spare_bits;
#if defined(REQUANTIZE)
    const intv codes = JOIN(wide_, REQUANTIZE)(sums, columns->scale) + stage->codes.x;
    return CONVERT(STORED(RESULT))(clamp_codes(codes, stage->codes.y, stage->codes.z));
#elif defined(ACTIVATE)
    return dequantized(stage, row, columns, CONVERT(float)(sums));
#else
    return CONVERT(STORED(RESULT))(sums);
#endif
}

INLINE longv joined_planes(intv high, intv low) {
    return CONVERT(long)(high) * 256 + CONVERT(long)(low);
}

#if ON_CPU
/* Most sums fit int32, where a stage is several times as fast. The estimate is less than 3 too low.
 */
INLINE bool has_shortcut(const epilogue *stage, const column_terms *columns, intv high, intv low) {
    const intv estimate = (high >> 8) + (low >> 16) + columns->coarse_bias;
    if (sizeof(STORED(RESULT)) == 8 || stage->spare_bits > 32) return false;
    return stage->spare_bits == 32 || all_negative((estimate - 32765) & (-32768 - estimate));
}

INLINE results results_by_shortcut(const epilogue *stage, const row_terms *row,
                                   const column_terms *columns, intv high, intv low, long count) {
    const uintv wrapping = (AS(uint)(high) << 8) + AS(uint)(low);
    return results_by_shifts(stage, row, columns, AS(int)(wrapping), count);
}
#elif defined(QUICK_SUMS)
#define has_shortcut(stage, columns, high, low) all_hold(&(columns)->quick)
#define results_by_shortcut(stage, row, columns, high, low, count) \
    CONVERT(STORED(RESULT))( \
        quick_codes(&(columns)->quick, high, low, (stage)->spare_bits, (stage)->codes))
#else
#define has_shortcut(stage, columns, high, low) false
#define results_by_shortcut(stage, row, columns, high, low, count) (results)(0)
#endif

INLINE results results_of_planes(const epilogue *stage, const row_terms *row,
                                 const column_terms *columns, intv high, intv low, long count,
                                 bool by_shortcut) {
    if (by_shortcut) return results_by_shortcut(stage, row, columns, high, low, count);
    return wide_results_of(stage, row, columns, joined_planes(high, low));
}

INLINE void finish_planes(const epilogue *stage, const row_terms *row, const column_terms *columns,
                          intv high, intv low, long index, long count) {
    const bool by_shortcut = has_shortcut(stage, columns, high, low);
    WRITE(STORED(RESULT))(stage->result + index, count,
                          results_of_planes(stage, row, columns, high, low, count, by_shortcut));
}
