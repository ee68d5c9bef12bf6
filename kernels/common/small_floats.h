/* Floats of 8 bits or fewer, to and from float32, exactly.
 *
 * `traits` is a row of the table in csrc/base/format.h, from clq_element_traits. As a build option
 * it folds into constants. As an argument it lets one program serve every element.
 *
 * No step meets a subnormal float32, which a device may flush, except for E8M0's least value. */
#pragma once
#include "common/types.h"

#define MANTISSA_BITS(traits) ((traits) & 15)
#define EXPONENT_BITS(traits) ((traits) >> 4 & 15)
#define SPECIALS(traits) ((traits) >> 8 & 15)
#define KIND(traits) ((traits) >> 12 & 15)
#define BIAS(traits) ((traits) >> 16)

/* clq_specials, and clq_element_kind. */
#define ALL_FINITE 0
#define TOP_NAN 1
#define IEEE_SPECIALS 2
#define ZERO_NAN 3
#define UNSIGNED_FLOAT 4
#define INTEGER_ELEMENT 0
#define FLOAT_ELEMENT 1
#define TABLE_ELEMENT 2

#define E4M3FN_TRAITS 0x071143
#define E5M2_TRAITS 0x0f1252

#define SIGN_OF_CODE(traits) (1u << (EXPONENT_BITS(traits) + MANTISSA_BITS(traits)))
#define QUIET_NAN_BITS 0x7fc00000u

INLINE float power_of_two(int exponent) { return as_float((exponent + 127) << 23); }

/* The code of the greatest finite value. */
INLINE uint largest_code(int traits) {
    const uint top = SIGN_OF_CODE(traits) - 1;
    if (SPECIALS(traits) == IEEE_SPECIALS) return top - (1u << MANTISSA_BITS(traits));
    return SPECIALS(traits) == TOP_NAN ? top - 1 : top;
}

/* Read as if it were normal, a subnormal lies too near the least normal value by a half. */
#define DEFINE_DECODING(name, powers, floats, uints) \
    INLINE floats powers(uints codes) { \
        const uints bits = max(codes << 23, (uints)(0x400000u)); \
        return as_##floats(codes == 255u ? (uints)(QUIET_NAN_BITS) : bits); \
    } \
    INLINE floats name(uints codes, int traits) { \
        if (SPECIALS(traits) == UNSIGNED_FLOAT) return powers(codes); \
        const uint sign = SIGN_OF_CODE(traits), largest = largest_code(traits); \
        const uints magnitudes = codes & (sign - 1); \
        const floats normal = as_##floats((magnitudes << (23 - MANTISSA_BITS(traits))) + \
                                          ((uint)(127 - BIAS(traits)) << 23)); \
        const floats subnormal = normal + normal - power_of_two(1 - BIAS(traits)); \
        uints bits = min(as_##uints(normal), as_##uints(subnormal)); \
        if (largest < sign - 1) bits = magnitudes > largest ? (uints)(QUIET_NAN_BITS) : bits; \
        if (SPECIALS(traits) == IEEE_SPECIALS) \
            bits = magnitudes == largest + 1 ? (uints)(0x7f800000u) : bits; \
        if (SPECIALS(traits) == ZERO_NAN) bits = codes == sign ? (uints)(QUIET_NAN_BITS) : bits; \
        return as_##floats(bits | (codes & sign) \
                                      << (31 - EXPONENT_BITS(traits) - MANTISSA_BITS(traits))); \
    }
DEFINE_DECODING(small_float_value, e8m0_value, float, uint)

INLINE float largest_value(int traits) { return small_float_value(largest_code(traits), traits); }

/* Floats from `addend` on are as far apart as the small floats round `magnitudes`, so adding it
 * rounds them, and leaves the mantissa in the low bits.
 *
 * A NaN becomes a zero of the other sign where there is no NaN, as in ml_dtypes. */
#define DEFINE_ENCODING(name, addend_for, floats, uints) \
    INLINE floats addend_for(floats magnitudes, int traits) { \
        const uints least = (uints)((uint)(128 - BIAS(traits)) << 23); \
        const uints power = max(as_##uints(magnitudes) & 0x7f800000u, least); \
        return as_##floats(power + ((uint)(23 - MANTISSA_BITS(traits)) << 23)); \
    } \
    INLINE uints JOIN(name, _within)(floats magnitudes, int traits) { \
        const int shift = 23 - MANTISSA_BITS(traits); \
        const floats addend = addend_for(magnitudes, traits); \
        const uints exponents = as_##uints(addend) - ((uint)(128 - BIAS(traits) + shift) << 23); \
        return (exponents >> shift) + (as_##uints(magnitudes + addend) - as_##uints(addend)); \
    } \
    INLINE uints name(floats x, int traits, bool saturate) { \
        const int specials = SPECIALS(traits); \
        const uint sign = SIGN_OF_CODE(traits), largest = largest_code(traits); \
        const uint overflow = saturate || specials == ALL_FINITE ? largest : largest + 1; \
        const uints bits = as_##uints(x) & 0x7fffffffu, signs = (as_##uints(x) >> 31) * sign; \
        const floats near = as_##floats(min(bits, (uints)(as_uint(0x1p100f)))); \
        const uints codes = min(JOIN(name, _within)(near, traits), (uints)(overflow)); \
        uints nan = \
            signs | (specials == IEEE_SPECIALS ? largest + 1 + (1u << MANTISSA_BITS(traits)) / 2 \
                                               : sign - 1); \
        if (specials == ALL_FINITE) nan = signs ^ sign; \
        if (specials != ZERO_NAN) return bits > 0x7f800000u ? nan : codes | signs; \
        return bits > 0x7f800000u ? (uints)(sign) : codes == 0u ? codes : codes | signs; \
    }
DEFINE_ENCODING(small_float_code, rounding_addend, float, uint)

#if defined(LANES) && LANES > 1
#include "common/vectors.h"
#define as_floatv AS(float)
#define as_uintv AS(uint)
DEFINE_DECODING(small_float_values, e8m0_values, floatv, uintv)
DEFINE_ENCODING(small_float_codes, rounding_addends, floatv, uintv)
#endif
