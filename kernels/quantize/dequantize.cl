#define FROM STORED(CODE)
#define TO STORED(FLOAT)
#include "common/maps.h"
#include "quantize/channels.h"

/* The difference of two int32 values needs 33 bits, but its magnitude fits 32. */
INLINE floatv difference(intv codes, intv zero_points) {
    if (sizeof(STORED(CODE)) < sizeof(int)) return CONVERT(float)(codes - zero_points);
    const uintv magnitude = AS(uint)(max(codes, zero_points)) - AS(uint)(min(codes, zero_points));
    return codes < zero_points ? -CONVERT(float)(magnitude) : CONVERT(float)(magnitude);
}

INLINE VECTOR(TO) floats_of(VECTOR(FROM) codes, floatv scales, intv zero_points) {
    return NARROW(FLOAT)(difference(CONVERT(int)(codes), zero_points) * scales);
}

INLINE VECTOR(TO) by_any_scales(VECTOR(FROM) codes, channel_map map, long column, int count) {
    return floats_of(codes, scales_at(map, column, count),
                     CONVERT(int)(zero_points_at(map, column, count)));
}

KERNEL run(INPUT(FROM, q), OUTPUT(TO, floats), CHANNELS, MAPS) {
    FOR_EACH_SEGMENT (part) {
        const channel_map map = CHANNELS_OF_ROW(part.row);
        const mapping piece = MAPPING_OF(part, TENSOR(q), TENSOR(floats));
#ifdef BAND
        if (OWN_COLUMN(part) >= part.end) return;
        const floatv scales = scales_at(map, OWN_COLUMN(part), LANES);
        const intv zero_points = CONVERT(int)(zero_points_at(map, OWN_COLUMN(part), LANES));
        MAP_WHOLE(piece, floats_of(values, scales, zero_points));
#else
        if (!map.column_group) {
            const floatv scale = row_scale(map);
            const intv zero_point = row_zero_point(map);
            MAP_BODY(piece, floats_of(values, scale, zero_point));
        } else {
            MAP_BODY(piece, by_any_scales(values, map, part.begin + at, LANES));
        }
        MAP_EDGES(piece, by_any_scales(values, map, part.begin + at, count));
#endif
    }
    FINISH_WRITES();
}
