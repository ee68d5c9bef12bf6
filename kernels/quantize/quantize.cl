#define FROM STORED(FLOAT)
#define TO STORED(CODE)
#include "common/maps.h"
#include "quantize/channels.h"
#include "quantize/division.h"
#include "quantize/strays.h"

INLINE floatv by_divisors(VECTOR(FROM) values, divisor scales, float2 strays) {
    const floatv x = WIDEN(FLOAT)(values);
    return tamed(any_quotient(x, scales), x, strays);
}

INLINE floatv divided(VECTOR(FROM) values, floatv scales, float2 strays) {
    const floatv x = WIDEN(FLOAT)(values);
    return tamed(divide_lanes(x, scales), x, strays);
}

/* Whole bounds can be applied ahead of the rounding. */
INLINE VECTOR(TO) with_one_zero_point(floatv steps, int zero_point, int2 limits) {
    const floatv within =
        clamp_floats(steps, (float)(limits.x - zero_point), (float)(limits.y - zero_point));
    return CONVERT(TO)(ROUND_NEAR(within) + zero_point);
}

INLINE VECTOR(TO) codes_of(floatv steps, intv zero_points, int2 limits) {
    return CONVERT(TO)(clamp_codes(ROUND(steps) + zero_points, limits.x, limits.y));
}

INLINE VECTOR(TO) by_any_scales(VECTOR(FROM) values, channel_map map, long column, int count,
                                int2 limits, float2 strays) {
    return codes_of(divided(values, scales_at(map, column, count), strays),
                    CONVERT(int)(zero_points_at(map, column, count)), limits);
}

KERNEL run(INPUT(FROM, x), OUTPUT(TO, codes), int2 limits, float2 strays, CHANNELS, MAPS) {
    FOR_EACH_SEGMENT (seg) {
        const channel_map map = CHANNELS_OF_ROW(seg.row);
        mapping work = MAPPING_OF(seg, TENSOR(x), TENSOR(codes));
#ifdef TILE_ROWS
        if (OWN_COLUMN(seg) >= seg.end) return;
        const divisor scales = divisors_of(scales_at(map, OWN_COLUMN(seg), LANES));
        const intv zero_points = CONVERT(int)(zero_points_at(map, OWN_COLUMN(seg), LANES));
        if (are_moderate(scales.value)) {
            MAP_BODY(work, codes_of(by_divisors(values, scales, strays), zero_points, limits));
        } else {
            give_up_body(&work.walk);
        }
        MAP_EDGES(work, codes_of(divided(values, scales.value, strays), zero_points, limits));
#else
        if (map.column_group == 1) {
            MAP_BODY(work, by_any_scales(values, map, seg.begin + at, LANES, limits, strays));
        } else if (!map.column_group && is_moderate(row_scale(map))) {
            const divisor scale = divisor_of(row_scale(map));
            const int zero_point = row_zero_point(map);
            MAP_BODY(work,
                     with_one_zero_point(by_divisors(values, scale, strays), zero_point, limits));
        } else {
            give_up_body(&work.walk);
        }
        MAP_EDGES(work, by_any_scales(values, map, seg.begin + at, count, limits, strays));
#endif
    }
    FINISH_WRITES();
}
