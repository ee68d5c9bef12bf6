/* The same results as elements.h in fewer instructions, for finite steps that are rounded to
 * nearest even. */
#pragma once
#include "quantize/elements.h"

INLINE bool has_quick_form(element e) {
    return e.rounding == HALF_EVEN && (KIND(e.traits) != FLOAT_ELEMENT || MANTISSA_BITS(e.traits));
}

INLINE floatv no_more_than(floatv x, float limit) {
    return ON_CPU ? (x < limit ? x : (floatv)(limit)) : fmin(x, (floatv)(limit));
}

INLINE floatv no_less_than(floatv x, float limit) {
    return ON_CPU ? (x > limit ? x : (floatv)(limit)) : fmax(x, (floatv)(limit));
}

/* As `rounding_addends`, but their low bits have the exponent's share of the code. So a sum with
 * one has the whole code in its low byte. */
INLINE floatv coding_addends(floatv sizes, int traits) {
    const uint least = 128 - BIAS(traits), unit = 1u << MANTISSA_BITS(traits);
    const uint rest = ((23u - MANTISSA_BITS(traits)) << 23) - least * unit;
    const uintv exponents = AS(uint)(no_less_than(sizes, as_float(least << 23))) >> 23;
    return AS(float)(exponents * (0x800000u + unit) + rest);
}

/* ROUNDING_ADDEND plus each code less its zero point. */
INLINE floatv integer_sums(floatv steps, int zero_point, element e) {
    const floatv units = steps * power_of_two(MANTISSA_BITS(e.traits));
    return clamp_floats(units, (float)(e.low - zero_point), (float)(e.high - zero_point)) +
           ROUNDING_ADDEND;
}

#ifdef ON_AMPERE
typedef union {
    uint words[LANES / 4];
    VECTOR(uchar) all;
} packed_bytes;

/* The compiler would take four instructions for each byte. */
INLINE packed_bytes byte_of_each(uintv values, uint byte) {
    uint lanes[LANES];
    packed_bytes bytes;
    VSTORE(values, 0, lanes);
    const uint two = 0x40 + 0x11 * byte;
    UNROLLED for (int i = 0; i < LANES; i += 4) {
        bytes.words[i / 4] =
            prmt(prmt(lanes[i], lanes[i + 1], two), prmt(lanes[i + 2], lanes[i + 3], two), 0x5410);
    }
    return bytes;
}

INLINE VECTOR(uchar) low_bytes(uintv values) { return byte_of_each(values, 0).all; }

INLINE VECTOR(uchar) signed_bytes(uintv codes, floatv x, int traits) {
    packed_bytes bytes = byte_of_each(codes, 0);
    const packed_bytes signs = byte_of_each(AS(uint)(x), 3);
    const int shift = 7 - EXPONENT_BITS(traits) - MANTISSA_BITS(traits);
    UNROLLED for (int i = 0; i < LANES / 4; i++)
        bytes.words[i] |= signs.words[i] >> shift & 0x80808080u >> shift;
    return bytes.all;
}
#else
#define low_bytes CONVERT(uchar)

INLINE VECTOR(uchar) signed_bytes(uintv codes, floatv x, int traits) {
    return low_bytes(AS(int)(x) < 0 ? codes | SIGN_OF_CODE(traits) : codes);
}
#endif

#ifdef ON_HOPPER
INLINE VECTOR(uchar) fp8_codes(floatv steps, int traits) {
    float lanes[LANES];
    packed_bytes bytes;
    VSTORE(steps, 0, lanes);
    UNROLLED for (int i = 0; i < LANES / 4; i++) {
        if (traits == E4M3FN_TRAITS) CVT_RN_SATFINITE_X4("e4m3", bytes.words[i], lanes + 4 * i);
        if (traits == E5M2_TRAITS) CVT_RN_SATFINITE_X4("e5m2", bytes.words[i], lanes + 4 * i);
    }
    return bytes.all;
}
#endif

INLINE VECTOR(uchar) quick_codes(floatv steps, int zero_point, element e) {
#ifdef ON_HOPPER
    if (e.traits == E4M3FN_TRAITS || e.traits == E5M2_TRAITS) return fp8_codes(steps, e.traits);
#endif
    if (KIND(e.traits) == INTEGER_ELEMENT)
        return low_bytes(AS(uint)(integer_sums(steps, zero_point, e)) + (uint)zero_point);
    if (KIND(e.traits) == TABLE_ELEMENT) {
        const uintv found = places_among(steps, e.table + MIDPOINTS, e);
        return low_bytes(AS(uint)(looked_up(e.table + ORDERED_CODES, found) + ROUNDING_ADDEND));
    }
    const floatv sizes = no_more_than(fabs(steps), largest_value(e.traits));
    const uintv codes = AS(uint)(sizes + coding_addends(sizes, e.traits));
    if (SPECIALS(e.traits) == ZERO_NAN) steps = (codes & 255u) == 0u ? (floatv)(0.0f) : steps;
    return signed_bytes(codes, steps, e.traits);
}

INLINE floatv quick_values(floatv steps, int zero_point, element e) {
    if (KIND(e.traits) == INTEGER_ELEMENT) {
        const floatv whole = integer_sums(steps, zero_point, e) - ROUNDING_ADDEND;
        return whole * power_of_two(-MANTISSA_BITS(e.traits));
    }
    if (KIND(e.traits) == TABLE_ELEMENT)
        return looked_up(e.table + ORDERED_VALUES, places_among(steps, e.table + MIDPOINTS, e));
    const floatv sizes = no_more_than(fabs(steps), largest_value(e.traits));
    const floatv addends = rounding_addends(sizes, e.traits);
    const floatv values = with_signs_of(steps, sizes + addends - addends);
    return SPECIALS(e.traits) == ZERO_NAN ? values + 0.0f : values;
}
