#define FROM STORED(FLOAT)
#define TO STORED(CODE)
#include "common/maps.h"
#include "quantize/channels.h"
#include "quantize/division.h"

/* Whole bounds can be applied ahead of the rounding. */
INLINE VECTOR(TO) by_one_scale(VECTOR(FROM) values, divisor scale, int zero_point, int2 limits) {
    const floatv steps = any_quotient(WIDEN(FLOAT)(values), scale);
    const floatv within =
        clamp_floats(steps == steps ? steps : (floatv)(0.0f), (float)(limits.x - zero_point),
                     (float)(limits.y - zero_point));
    return CONVERT(TO)(ROUND_NEAR(within) + zero_point);
}

INLINE VECTOR(TO) codes_of(floatv steps, intv zero_points, int2 limits) {
    return CONVERT(TO)(clamp_codes(ROUND(steps) + zero_points, limits.x, limits.y));
}

INLINE VECTOR(TO) by_any_scales(VECTOR(FROM) values, channel_map map, long column, int count,
                                int2 limits) {
    return codes_of(divide_lanes(WIDEN(FLOAT)(values), scales_at(map, column, count)),
                    CONVERT(int)(zero_points_at(map, column, count)), limits);
}

KERNEL run(INPUT(FROM, x), OUTPUT(TO, codes), int2 limits, CHANNELS, MAPS) {
    FOR_EACH_SEGMENT (seg) {
        const channel_map map = CHANNELS_OF_ROW(seg.row);
        mapping work = MAPPING_OF(seg, TENSOR(x), TENSOR(codes));
#ifdef TILE_ROWS
        if (OWN_COLUMN(seg) >= seg.end) return;
        const divisor scales = divisors_of(scales_at(map, OWN_COLUMN(seg), LANES));
        const intv zero_points = CONVERT(int)(zero_points_at(map, OWN_COLUMN(seg), LANES));
        if (are_moderate(scales.value)) {
            MAP_BODY(work,
                     codes_of(any_quotient(WIDEN(FLOAT)(values), scales), zero_points, limits));
        } else {
            give_up_body(&work.walk);
        }
        MAP_EDGES(work,
                  codes_of(divide_lanes(WIDEN(FLOAT)(values), scales.value), zero_points, limits));
#else
        if (map.column_group == 1) {
            MAP_BODY(work, by_any_scales(values, map, seg.begin + at, LANES, limits));
        } else if (!map.column_group && is_moderate(row_scale(map))) {
            const divisor scale = divisor_of(row_scale(map));
            const int zero_point = row_zero_point(map);
            MAP_BODY(work, by_one_scale(values, scale, zero_point, limits));
        } else {
            give_up_body(&work.walk);
        }
        MAP_EDGES(work, by_any_scales(values, map, seg.begin + at, count, limits));
#endif
    }
    FINISH_WRITES();
}
