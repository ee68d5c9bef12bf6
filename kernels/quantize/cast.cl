/* Floats of one type to another. SOURCE and RESULT are dtype_uint8 for a small float, whose traits
 * say which. A scale, if there is one, divides on the way to a small float, and multiplies on the
 * way from one. */
#define FROM STORED(SOURCE)
#define TO STORED(RESULT)
#define CODE dtype_uint8
#include "common/maps.h"
#include "quantize/channels.h"
#include "quantize/elements.h"

#define dtype_uint8_is_small 1
#define dtype_float16_is_half 1

/* `numbers` are the source's traits, the result's, and the choices. The host may give constants. */
#ifndef CHOICES
#define SOURCE_TRAITS numbers.x
#define RESULT_TRAITS numbers.y
#define CHOICES numbers.z
#endif
enum { ROUNDING_MASK = 15, SATURATES = 16, IS_SCALED = 32 };

/* The fraction of the way from one power of two to the next is rounded. */
INLINE uintv e8m0_codes(floatv x, element e, long index, bool saturate) {
    const uintv bits = AS(uint)(x) & ~SIGN_BIT;
    const uintv even = bits < 0x800000u ? (max(bits, (uintv)(0x400000u)) - 0x400000u) * 2u : bits;
    const floatv significands = AS(float)((even & 0x7fffffu) | 0x3f800000u);
    const uintv codes =
        (even >> 23) + CONVERT(uint)(whole_magnitudes(significands, x, e, index)) - 1u;
    const uintv within = min(codes, (uintv)(saturate ? 254u : 255u));
    return (saturate ? x >= 0.0f : x > 0.0f) ? within : (uintv)(255u);
}

INLINE VECTOR(TO) converted(VECTOR(FROM) values, int source_traits, element e, int choices,
                            channel_map map, long column, int count, long index) {
#if JOIN(SOURCE, _is_small)
    floatv x = small_float_values(CONVERT(uint)(values), source_traits);
    if (choices & IS_SCALED) x *= scales_at(map, column, count);
#else
    floatv x = WIDEN(SOURCE)(values);
#if JOIN(SOURCE, _is_half) /* NVIDIA's conversion drops a NaN's sign, which a code keeps */
    x = AS(float)((AS(uint)(x) & ~SIGN_BIT) | (CONVERT(uint)(values) << 16 & SIGN_BIT));
#endif
    /* ONNX adds the zero point only to FP4 and FP6. A NaN's sign must not depend on the device. */
    const float zero = SPECIALS(e.traits) == ALL_FINITE ? 0.0f : -0.0f;
    if (choices & IS_SCALED) x = x == x ? divide_lanes(x, scales_at(map, column, count)) + zero : x;
#endif
#if JOIN(RESULT, _is_small)
    const bool saturate = choices & SATURATES;
    return CONVERT(uchar)(SPECIALS(e.traits) == UNSIGNED_FLOAT
                              ? e8m0_codes(x, e, index, saturate)
                              : float_codes(x, e, index, saturate));
#else
    return NARROW(RESULT)(sizeof(TO) == 4 || e.rounding == HALF_EVEN ? x : on_grid(x, e, index));
#endif
}

#ifdef TILE_ROWS
#define COLUMN_AT(at) OWN_COLUMN(seg)
#else
#define COLUMN_AT(at) seg.begin + (at)
#endif
#define CONVERTED(count) \
    converted(values, SOURCE_TRAITS, e, CHOICES, map, COLUMN_AT(at), count, \
              work.from - TENSOR(x) + at)

KERNEL run(INPUT(FROM, x), OUTPUT(TO, result), int4 numbers, long key, CHANNELS, MAPS) {
    const element e = {RESULT_TRAITS, 0, 0, CHOICES & ROUNDING_MASK, (ulong)key, 0};
    FOR_EACH_SEGMENT (seg) {
#ifdef TILE_ROWS
        if (OWN_COLUMN(seg) >= seg.end) return;
#endif
        const channel_map map = CHANNELS_OF_ROW(seg.row);
        const mapping work = MAPPING_OF(seg, TENSOR(x), TENSOR(result));
        MAP_BODY(work, CONVERTED(LANES));
        MAP_EDGES(work, CONVERTED(count));
    }
    FINISH_WRITES();
}
