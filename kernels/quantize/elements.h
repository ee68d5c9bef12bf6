/* From steps, which are values over their scale, to the codes of any element, and back.
 * docs/reference/formats.md defines the roundings. */
#pragma once
#include "common/rounding.h"
#include "common/small_floats.h"

/* The places of clq_format_roundings. */
enum { HALF_EVEN, HALF_AWAY, HALF_UP, DOWNWARDS, TRUNCATE, STOCHASTIC };

/* The rows of a table's operand. All but the first are in the order of the values. */
enum { VALUES_BY_CODE = 0, ORDERED_VALUES = 256, ORDERED_CODES = 512, MIDPOINTS = 768 };
enum { TABLE_ROWS = 4, TABLE_LENGTH = 256 };

/* A GPU searches a copy in local memory with half the instructions. That has LOCAL_TABLE entries
 * of each row. */
#ifdef LOCAL_TABLE
#define TABLE_SPACE __local
#define LAST_ENTRY(e) (LOCAL_TABLE - 1)
#else
#define TABLE_SPACE __global
#define LAST_ENTRY(e) (e).high
#endif

typedef struct {
    int traits, low, high;
    int rounding;
    ulong key; /* of the random numbers */
    TABLE_SPACE const float *table;
} element;

/* SplitMix64's outputs from `index` on, as multiples of 2**-24 below 1. */
INLINE floatv uniforms(ulong key, long index) {
    ulong places[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        places[lane] = lane + 1;
    VECTOR(ulong) z = key + (VLOAD(0, places) + (ulong)index) * 0x9e3779b97f4a7c15ul;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ul;
    z = (z ^ z >> 27) * 0x94d049bb133111ebul;
    return CONVERT(float)(CONVERT(int)(z >> 40)) * 0x1p-24f;
}

/* Rounds magnitudes below 2**22 to whole numbers, as values with the signs of `x` are rounded. */
INLINE floatv whole_magnitudes(floatv sizes, floatv x, element e, long index) {
    if (e.rounding == HALF_EVEN) return sizes + ROUNDING_ADDEND - ROUNDING_ADDEND;
    const floatv below = CONVERT(float)(CONVERT(int)(sizes));
    const floatv under_half = 0x1.fffffep-2f;
    floatv limits = 1.0f;
    if (e.rounding == HALF_AWAY) limits = under_half;
    if (e.rounding == HALF_UP) limits = x < 0.0f ? (floatv)(0.5f) : under_half;
    if (e.rounding == DOWNWARDS) limits = x < 0.0f ? (floatv)(0.0f) : limits;
    if (e.rounding == STOCHASTIC) limits = uniforms(e.key, index);
    return sizes - below > limits ? below + 1.0f : below;
}

INLINE floatv with_signs_of(floatv x, floatv magnitudes) {
    return AS(float)(AS(uint)(magnitudes) | (AS(uint)(x) & SIGN_BIT));
}

/* Rounds to the element's precision, as if its exponents had no top. */
INLINE floatv on_grid(floatv x, element e, long index) {
    const uintv bits = AS(uint)(x) & ~SIGN_BIT;
    const uintv finite = min(bits, (uintv)(INFINITY_BITS - 1));
    const uintv power = max(finite & INFINITY_BITS, (uintv)((uint)(128 - BIAS(e.traits)) << 23));
    const int precision = MANTISSA_BITS(e.traits);
    floatv units =
        AS(float)(finite) * AS(float)(INFINITY_BITS - power) * power_of_two(precision - 1);
    if (e.rounding == DOWNWARDS) units = bits != 0u && units == 0.0f ? (floatv)(0.25f) : units;
    const floatv whole = whole_magnitudes(units, x, e, index);
    return bits < INFINITY_BITS
               ? with_signs_of(x, whole * power_of_two(-precision) * AS(float)(power))
               : x;
}

INLINE uintv float_codes(floatv x, element e, long index, bool saturate) {
    return small_float_codes(e.rounding == HALF_EVEN ? x : on_grid(x, e, index), e.traits,
                             saturate);
}

/* A place in a row counts bytes, so that an address takes no product. */
enum { ENTRY_BYTES = sizeof(float) };

INLINE floatv looked_up(TABLE_SPACE const float *row, uintv places) {
    uint indexes[LANES];
    float found[LANES];
    VSTORE(places, 0, indexes);
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        found[lane] = *(TABLE_SPACE const float *)((TABLE_SPACE const uchar *)row + indexes[lane]);
    return VLOAD(0, found);
}

INLINE uintv bisected(floatv x, TABLE_SPACE const float *bounds, uintv found, uint step) {
    const floatv middles = looked_up(bounds + step - 1, found);
#ifdef ON_AMPERE
    float own[LANES], others[LANES];
    uint places[LANES];
    VSTORE(x, 0, own);
    VSTORE(middles, 0, others);
    VSTORE(found, 0, places);
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        places[lane] = add_if_greater(places[lane], step * ENTRY_BYTES, own[lane], others[lane]);
    return VLOAD(0, places);
#else
    return x > middles ? found + step * ENTRY_BYTES : found;
#endif
}

INLINE uintv among_sixteen(floatv x, TABLE_SPACE const float *bounds, uintv found) {
    UNROLLED for (uint step = 8; step > 0; step /= 2)
        found = bisected(x, bounds, found, step);
    return found;
}

/* The place of the first of a table's ascending `bounds` that is not below each value. */
INLINE uintv places_among(floatv x, TABLE_SPACE const float *bounds, element e) {
    uintv found = 0;
    if (LAST_ENTRY(e) > 15) {
        NOT_UNROLLED for (uint step = 128; step > 8; step /= 2)
            found = bisected(x, bounds, found, step);
        return among_sixteen(x, bounds, found);
    }
    if (!ON_CPU) return among_sixteen(x, bounds, found);
    UNROLLED for (uint i = 0; i < 15; i++)
        found = x > bounds[i] ? (uintv)((i + 1) * ENTRY_BYTES) : found;
    return found;
}

INLINE uintv table_places(floatv x, element e, long index) {
    const bool at_random = e.rounding == STOCHASTIC;
    const uintv found = places_among(x, e.table + (at_random ? ORDERED_VALUES + 1 : MIDPOINTS), e);
    if (!at_random) return found;
    const uintv next = min(found + (uint)ENTRY_BYTES, (uintv)((uint)LAST_ENTRY(e) * ENTRY_BYTES));
    const floatv below = looked_up(e.table + ORDERED_VALUES, found);
    const floatv gap = looked_up(e.table + ORDERED_VALUES, next) - below;
    return divide_lanes(x - below, gap) > uniforms(e.key, index) ? next : found;
}

/* It saturates. A code is in the low byte of its lane. */
INLINE uintv codes_of(floatv steps, int zero_point, element e, long index) {
    const bool has_nan = KIND(e.traits) == FLOAT_ELEMENT && SPECIALS(e.traits) != ALL_FINITE;
    steps = steps == steps ? steps : (floatv)(as_float(has_nan ? QUIET_NAN_BITS : 0u));
    if (KIND(e.traits) == FLOAT_ELEMENT) return float_codes(steps, e, index, true);
    if (KIND(e.traits) == TABLE_ELEMENT)
        return CONVERT(uint)(looked_up(e.table + ORDERED_CODES, table_places(steps, e, index)));
    const floatv sizes =
        fmin(fabs(steps) * power_of_two(MANTISSA_BITS(e.traits)), (floatv)(512.0f));
    const floatv whole = with_signs_of(steps, whole_magnitudes(sizes, steps, e, index));
    return AS(uint)(clamp_codes(CONVERT(int)(whole) + zero_point, e.low, e.high));
}

INLINE floatv values_of(uintv codes, int zero_point, element e) {
    if (KIND(e.traits) == FLOAT_ELEMENT) return small_float_values(codes, e.traits);
    if (KIND(e.traits) == TABLE_ELEMENT)
        return looked_up(e.table + VALUES_BY_CODE, codes * (uint)ENTRY_BYTES);
    const int sign = e.low < 0 ? 128 : 0;
    const intv integers = ((AS(int)(codes) & 255) ^ sign) - (sign + zero_point);
    return CONVERT(float)(integers) * power_of_two(-MANTISSA_BITS(e.traits));
}
