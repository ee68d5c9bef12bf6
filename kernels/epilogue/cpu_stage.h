/* The output stage of CPU kernels: 64 sums, bias included, become a line of 8-bit codes, with the
 * bits of requantize.h. LANES is 16. The codes' sign shows only in their limits. */
#pragma once
#include "common/lines.h"
#include "epilogue/requantize.h"

/* In the order of clq_stage_roundings. */
enum { DOUBLE, DOUBLE_UP, SINGLE, HALF_EVEN, HALF_AWAY };

typedef struct {
    int rounding, zero_point, low, high;
} line_stage;

/* Of 16 sums. The factor is the multiplier, or for a float rounding the bits of the scale. */
typedef struct {
    int16 factor, shift;
} quarter_scales;

#if X86_BITS
/* The codes of `values` plus the zero point, or with `halved` of half of them, rounded up.
 * Counting from the lowest code lets the narrowing apply that limit, for either sign. */
INLINE line packed_codes(line_stage stage, const int16 values[4], bool halved) {
    const short added = (short)((stage.zero_point - stage.low) * (1 + halved) + halved);
    int16 shorts[2];
    UNROLLED for (int i = 0; i < 2; i++) {
        const int16 narrow = vpackssdw(values[2 * i], values[2 * i + 1]);
        const int16 moved = vpaddsw(narrow, AS_TYPE(int16, (short32)(added)));
        shorts[i] = AS_TYPE(int16, AS_TYPE(short32, moved) >> (short)halved);
    }
    const uchar64 above = AS_TYPE(uchar64, vpackuswb(shorts[0], shorts[1]));
    const uchar64 range = (uchar)(stage.high - stage.low);
    return AS_TYPE(line, (above < range ? above : range) + (uchar)stage.low);
}

INLINE int16 nearest_codes(float16 floats, float most) {
    return vcvtps2dq(floats < most ? floats : most);
}
#else
INLINE line packed_codes(line_stage stage, const int16 values[4], bool halved) {
    const short16 least = (short)((stage.low - stage.zero_point) * (1 + halved));
    const short16 most = (short)((stage.high - stage.zero_point) * (1 + halved));
    const short added = (short)(stage.zero_point * (1 + halved) + halved);
    int4 codes[4];
    FOR_EACH_QUARTER (i) {
        const short16 narrow = convert_short16(clamp_codes(values[i], SHRT_MIN, SHRT_MAX));
        const short16 within = min(max(narrow, least), most) + added;
        codes[i] = as_int4(convert_uchar16(as_ushort16(within >> (short)halved)));
    }
    return (line)(codes[0], codes[1], codes[2], codes[3]);
}

INLINE int16 nearest_codes(float16 floats, float most) {
    return nearest_even(clamp_floats(floats, -FAR_OUT, most));
}
#endif

INLINE bool are_all_negative(int16 values) {
#if X86_BITS
    return signs_of(values) == 0xffff;
#else
    const int4 four = values.s0123 & values.s4567 & values.s89ab & values.scdef;
    return (four.x & four.y & four.z & four.w) < 0;
#endif
}

/* Twice the result of a fixed-point rounding whose shift is negative, before its last step. */
INLINE int16 halves_of(int rounding, int16 sums, quarter_scales scale) {
    const int16 high = nudged_high_half(sums, scale.factor, rounding == SINGLE ? 0 : 1 << 30);
    return (high + (high >> 31 & -(rounding == DOUBLE))) >> ~scale.shift;
}

/* This and the other two take sums in the native order. */
INLINE line half_even_line(line_stage stage, const int16 sums[4], const quarter_scales scale[4]) {
    const float most = (float)(stage.high - stage.zero_point);
    int16 values[4];
    FOR_EACH_QUARTER (i)
        values[i] = nearest_codes(convert_float16(sums[i]) * as_float16(scale[i].factor), most);
    stage.high =
        stage.low + UCHAR_MAX; /* which costs nothing, now that the floats have the limit */
    return packed_codes(stage, values, false);
}

/* Whether fixed_point_line can serve. */
INLINE bool only_shifts_right(line_stage stage, const quarter_scales scale[4]) {
    return stage.rounding < HALF_EVEN &&
           are_all_negative(scale[0].shift & scale[1].shift & scale[2].shift & scale[3].shift);
}

INLINE line fixed_point_line(line_stage stage, const int16 sums[4], const quarter_scales scale[4]) {
    int16 values[4];
    FOR_EACH_QUARTER (i) values[i] = halves_of(stage.rounding, sums[i], scale[i]);
    return packed_codes(stage, values, true);
}

/* The rare roundings and shifts. */
INLINE line any_line(line_stage stage, const int16 sums[4], const quarter_scales scale[4]) {
    int16 values[4];
    NOT_UNROLLED for (int i = 0; i < 4; i++) {
        const scales each = {as_float16(scale[i].factor), scale[i].factor, scale[i].shift};
        if (stage.rounding == HALF_AWAY) {
            values[i] = requantize_half_away(sums[i], each);
        } else if (stage.rounding == SINGLE) {
            values[i] = requantize_single(sums[i], each);
        } else {
            const int16 high = high_product(sums[i], each);
            values[i] = shifted_right(high, each, high >> 31 & -(stage.rounding == DOUBLE));
        }
    }
    return packed_codes(stage, values, false);
}

/* Mends a line that was made of plain sums as if they were in the native order. */
INLINE line in_plain_order(line codes) { return X86_BITS ? codes.s048c159d26ae37bf : codes; }
