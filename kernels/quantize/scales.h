/* A block's scale: how each rule chooses it, how it is stored, and what it does to the block's
 * values. docs/reference/formats.md defines the rules. */
#pragma once
#include "quantize/elements.h"

/* clq_scale_rule and clq_match, and the types that csrc/ops/quantize/encode.c numbers. */
enum { AMAX, FULL_RANGE, ZERO_POINT, FLOAT_OFFSET, TWO_LEVEL, FLOOR, CEIL, EVEN, RCEIL };
enum { NO_LIBRARY, TORCHAO, COMPRESSED_TENSORS, MODELOPT, BITSANDBYTES };
enum { SINGLE_SCALES, HALF_SCALES, BFLOAT16_SCALES, E4M3_SCALES, E8M0_SCALES };

/* `numbers` are the element's traits, the choices below, and the least and the greatest code. The
 * host may give the first two as constants. */
#define FORMAT int4 numbers, long key, INPUT(float, table)
#ifndef TRAITS
#define TRAITS numbers.x
#define CHOICES numbers.y
#endif
#define FORMAT_WITH(table) make_format(TRAITS, CHOICES, numbers.z, numbers.w, key, table)

typedef struct {
    element element;
    int rule, match, scale_type;
    bool leaves_out_global;
    float largest; /* what a block's amax is mapped to */
    int middle;
} format;

INLINE format make_format(int traits, int choices, int low, int high, long key,
                          TABLE_SPACE const float *table) {
    format made = {{traits, low, high, choices & 15, (ulong)key, table},
                   choices >> 4 & 15,
                   choices >> 8 & 15,
                   choices >> 12 & 15,
                   choices >> 16 & 1};
    if (KIND(traits) == FLOAT_ELEMENT) {
        made.largest = largest_value(traits);
    } else if (KIND(traits) == TABLE_ELEMENT) {
        made.largest =
            fmax(-table[ORDERED_VALUES], table[ORDERED_VALUES + LAST_ENTRY(made.element)]);
    } else {
        made.largest = (float)((high - low) / 2) * power_of_two(-MANTISSA_BITS(traits));
        made.middle = made.rule == FLOAT_OFFSET ? 0 : (low + high + 1) / 2;
    }
    return made;
}

typedef struct {
    float scale;  /* as it is stored */
    float factor; /* that a code's value is multiplied by */
    float by;     /* that a value is divided or multiplied by. NaN makes every code 0 */
    bool divides;
    float offset;
    int zero_point;
} block;

#define NOT_A_NUMBER as_float(QUIET_NAN_BITS)
#define FLOAT16_TRAITS 0x0f125a

/* It keeps a NaN. */
INLINE float within(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

INLINE float nearest_of(int traits, float x) {
    const float addend = rounding_addend(x, traits);
    return x + addend - addend;
}

/* The nearest value of the type that is positive and finite. */
INLINE float storable(float scale, int type) {
    if (type == HALF_SCALES) return nearest_of(FLOAT16_TRAITS, within(scale, 0x1p-24f, 65504.0f));
    if (type == E4M3_SCALES) return nearest_of(E4M3FN_TRAITS, within(scale, 0x1p-9f, 448.0f));
    if (type != BFLOAT16_SCALES) return scale;
    const uint bits = as_uint(within(scale, 0x1p-126f, 0x1.fep127f));
    return as_float((bits + 0x7fffu + (bits >> 16 & 1u)) & 0xffff0000u);
}

INLINE void store_scale(__global uchar *scales, long index, float scale, int type) {
    const uint bits = scale == scale ? as_uint(scale) : QUIET_NAN_BITS;
    if (type == SINGLE_SCALES) ((__global uint *)scales)[index] = bits;
    if (type == BFLOAT16_SCALES) ((__global ushort *)scales)[index] = (ushort)(bits >> 16);
    if (type == E8M0_SCALES) scales[index] = (uchar)(bits >> 23);
    if (type == HALF_SCALES) {
        const uint code = small_float_code_within(scale, FLOAT16_TRAITS);
        ((__global ushort *)scales)[index] = (ushort)(scale == scale ? code : 0x7e00u);
    }
    if (type == E4M3_SCALES)
        scales[index] =
            (uchar)(scale == scale ? small_float_code_within(scale, E4M3FN_TRAITS) : 127u);
}

INLINE float load_scale(__global const uchar *scales, long index, int type) {
    if (type == SINGLE_SCALES) return ((__global const float *)scales)[index];
    if (type == E8M0_SCALES) return e8m0_value(scales[index]);
    if (type == E4M3_SCALES) return small_float_value(scales[index], E4M3FN_TRAITS);
    const ushort bits = ((__global const ushort *)scales)[index];
    return type == HALF_SCALES ? widen_one_dtype_float16(bits) : as_float((uint)bits << 16);
}

INLINE float factor_of(float scale, float global_scale, format f) {
    if (f.rule != TWO_LEVEL || f.leaves_out_global) return scale;
    return f.match == COMPRESSED_TENSORS ? divide(scale, global_scale) : global_scale * scale;
}

INLINE block divided_by(float scale, format f) {
    const block made = {scale, scale, scale, true, 0.0f, f.middle};
    return made;
}

INLINE block power_of_two_block(uint amax, format f) {
    const int traits = f.element.traits;
    const int top = (int)(as_uint(f.largest) >> 23) - 127;
    int precision =
        KIND(traits) == FLOAT_ELEMENT ? MANTISSA_BITS(traits) : top + MANTISSA_BITS(traits);
    if (f.match == COMPRESSED_TENSORS) precision = SIGN_OF_CODE(traits) == 32 ? 3 : 1;
    const uint carry = f.rule == CEIL ? 0x7fffffu : f.rule == EVEN ? 0x400000u >> precision : 0u;
    int code = (int)((amax + carry) >> 23) - top;
    if (f.rule == RCEIL) {
        const uint ratio = as_uint(divide(as_float(amax), f.largest));
        code = ratio <= 0x400000u ? 0 : (int)((ratio + 0x7fffffu) >> 23);
    }
    code = amax < 0x800000u ? 0 : clamp(code, 0, 254);
    block made = divided_by(amax > INFINITY_BITS ? NOT_A_NUMBER : e8m0_value(code), f);
    made.by = amax > INFINITY_BITS ? NOT_A_NUMBER : e8m0_value(254 - code);
    made.divides = false;
    return made;
}

/* NVFP4's tensor-wide scale, from the tensor's amax. */
INLINE float global_scale_of(float amax, format f) {
    if (as_uint(amax) >= INFINITY_BITS) return NOT_A_NUMBER;
    const float span = 448.0f * f.largest;
    const float scale =
        f.match == COMPRESSED_TENSORS ? divide(1.0f, amax) * span : divide(amax, span);
    return scale == 0.0f || as_uint(scale) == INFINITY_BITS ? 1.0f : scale;
}

INLINE block two_level_block(float amax, float global_scale, format f) {
    float scale;
    if (f.match == COMPRESSED_TENSORS) {
        scale = global_scale * divide(amax, f.largest);
        scale = scale <= 0x1p-10f ? 0.125f : scale;
    } else if (f.match == MODELOPT) {
        scale = divide(amax, f.largest * global_scale);
        scale = scale == 0.0f ? 1.0f : scale;
    } else {
        scale = within(divide(divide(amax, f.largest), global_scale), 0x1p-6f, 448.0f);
    }
    block made = divided_by(storable(scale, E4M3_SCALES), f);
    made.factor = factor_of(made.scale, global_scale, f);
    f.leaves_out_global = false;
    made.divides = f.match != TORCHAO;
    made.by = made.divides ? factor_of(made.scale, global_scale, f)
                           : divide(divide(1.0f, global_scale), made.scale);
    return made;
}

/* `range` is the bits of how far the values reach below zero and above it. In a symmetric format
 * the second is the amax. */
INLINE block block_for(uint2 range, float global_scale, format f) {
    const float below = as_float(range.x), above = as_float(range.y);
    if (f.rule >= FLOOR) return power_of_two_block(range.y, f);
    if (f.rule == TWO_LEVEL) return two_level_block(above, global_scale, f);
    const float levels = (float)(f.element.high - f.element.low);
    const float exact = f.rule == AMAX         ? divide(above, f.largest)
                        : f.rule == FULL_RANGE ? divide(above, levels * 0.5f)
                                               : divide(above + below, levels);
    const bool finite = (as_uint(exact) & ~SIGN_BIT) < INFINITY_BITS;
    const float for_zero = f.match == BITSANDBYTES         ? 0.0f
                           : f.match == COMPRESSED_TENSORS ? FLT_EPSILON
                                                           : 1.0f;
    block made = divided_by(!finite         ? NOT_A_NUMBER
                            : exact == 0.0f ? for_zero
                                            : storable(exact, f.scale_type),
                            f);
    if (f.match == BITSANDBYTES) {
        made.by = divide(1.0f, within(made.scale, 1e-38f, INFINITY));
        made.divides = false;
    }
    if (f.rule == FLOAT_OFFSET) made.offset = finite ? 0.0f - below : 0.0f;
    if (f.rule == ZERO_POINT)
        made.zero_point =
            f.element.low + (finite ? (int)rint(fmin(divide(below, made.scale), levels)) : 0);
    return made;
}

INLINE floatv scaled(floatv values, block b, format f) {
    return f.rule == FLOAT_OFFSET ? values * b.factor + b.offset : values * b.factor;
}
