/* Add, subtract and multiply codes, in each of the ways that docs/reference/nn.md defines. */
#pragma once
#include "epilogue/requantize.h"

/* In the order of clq_binary_methods. The four from FUSED_SUM on have float32 bits for a's and b's
 * multipliers. FLOAT_PRODUCT adds the result's multiplier ahead of its rounding, and a fused sum
 * its `scale`, which holds all three zero points. */
enum {
    SUM,
    DIFFERENCE,
    PRODUCT_OF_CODES,
    SHIFTED_SUM,
    FLOAT_PRODUCT,
    FUSED_SUM,
    SWAPPED_FUSED_SUM,
    FLOAT_DIFFERENCE,
    PRODUCT_OF_FLOATS,
    PRESHIFTED_SUM,
};
#define IS_FUSED_SUM(method) ((method) == FUSED_SUM || (method) == SWAPPED_FUSED_SUM)

typedef struct {
    int4 inputs; /* a's multiplier and shift, then b's */
    int4 output; /* the result's multiplier, shift and zero point, then the method */
    int4 codes;  /* a's and b's zero points, then the clamp */
    float scale;
} binary_rule;

#define BINARY_RULE int4 binary_inputs, int4 binary_output, int4 binary_codes, float binary_scale
#define THIS_BINARY_RULE {binary_inputs, binary_output, binary_codes, binary_scale}

/* The bits that a sum's operands gain. */
#ifdef WIDE_CODES
#define HEADROOM 15
#else
#define HEADROOM 20
#endif

/* The host may know in advance. */
#ifndef BINARY_METHOD
#define BINARY_METHOD (by->output.w)
#endif

/* requantize_double without its cut-off, for values from -2**30 to below 2**30 and a factor
 * below 1. */
INLINE intv small_scaled_down(intv values, int multiplier, int shift) {
#ifdef ON_AMPERE
    int lanes[LANES];
    VSTORE(2 * values, 0, lanes);
    FOR_EACH_LANE (lane) lanes[lane] = madc_hi(lanes[lane], multiplier, (int2)(INT_MIN, 0));
    const intv high = VLOAD(0, lanes);
#else
    const intv high = rounded_high_half(values, (intv)(multiplier));
#endif
    return (high + AS(int)(((1u << -shift) + AS(uint)(high >> 31)) >> 1)) >> -shift;
}

/* Before it is rounded to a code. The order of the two steps decides its bits. */
INLINE floatv fused_sum(const binary_rule *by, floatv a, floatv b) {
    const floatv a_ratio = as_float(by->inputs.x), b_ratio = as_float(by->inputs.z);
    return BINARY_METHOD == FUSED_SUM ? fma(a, a_ratio, fma(b, b_ratio, (floatv)(by->scale)))
                                      : fma(b, b_ratio, fma(a, a_ratio, (floatv)(by->scale)));
}

/* All three are less their zero points. */
INLINE intv combined_centred(const binary_rule *by, intv a, intv b) {
    const int4 inputs = by->inputs, output = by->output;
    if (BINARY_METHOD == SHIFTED_SUM)
        return (a * inputs.x + b * inputs.z + (1 << (-output.y - 1))) >> -output.y;
    if (BINARY_METHOD == FLOAT_PRODUCT)
        return round_half_even(CONVERT(float)(a * b) * by->scale + (float)output.x);
    if (IS_FUSED_SUM(BINARY_METHOD)) {
        const floatv sum = fused_sum(by, CONVERT(float)(a), CONVERT(float)(b));
        return nearest_even(clamp_floats(sum, -FAR_OUT, FAR_OUT));
    }
    if (BINARY_METHOD == FLOAT_DIFFERENCE || BINARY_METHOD == PRODUCT_OF_FLOATS) {
        const floatv left = CONVERT(float)(a) * as_float(inputs.x);
        const floatv right = CONVERT(float)(b) * as_float(inputs.z);
        const floatv result = BINARY_METHOD == FLOAT_DIFFERENCE ? left - right : left * right;
        return round_half_even(divide_lanes(result, (floatv)(by->scale)));
    }
    intv exact = a * b;
    if (HEADROOM == 15 && BINARY_METHOD == PRESHIFTED_SUM) {
        exact = rounded_high_half(a * (1 << HEADROOM) >> -inputs.y, (intv)(inputs.x)) +
                rounded_high_half(b * (1 << HEADROOM) >> -inputs.w, (intv)(inputs.z));
    } else if (BINARY_METHOD != PRODUCT_OF_CODES) {
        /* The scale that both share has more bits, and the factors are a half at most. */
        a = small_scaled_down(a * (1 << HEADROOM), inputs.x, inputs.y);
        b = small_scaled_down(b * (1 << HEADROOM), inputs.z, inputs.w);
        exact = BINARY_METHOD == SUM ? a + b : a - b;
    }
    if (HEADROOM == 20 && output.y <= 0) return small_scaled_down(exact, output.x, output.y);
    return requantize_double(exact, fixed_point(output.x, output.y));
}

/* From codes to clamped codes. */
INLINE intv combined(const binary_rule *by, intv a, intv b) {
    const intv centred = combined_centred(by, a - by->codes.x, b - by->codes.y);
    return clamp_codes(centred + by->output.z, by->codes.z, by->codes.w);
}
