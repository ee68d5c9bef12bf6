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
    FOR_EACH_SEGMENT (seg) {
        const channel_map map = CHANNELS_OF_ROW(seg.row);
        const mapping work = MAPPING_OF(seg, TENSOR(q), TENSOR(floats));
#ifdef TILE_ROWS
        if (OWN_COLUMN(seg) >= seg.end) return;
        const floatv scales = scales_at(map, OWN_COLUMN(seg), LANES);
        const intv zero_points = CONVERT(int)(zero_points_at(map, OWN_COLUMN(seg), LANES));
        MAP_WHOLE(work, floats_of(values, scales, zero_points));
#else
        if (!map.column_group) {
            const floatv scale = row_scale(map);
            const intv zero_point = row_zero_point(map);
            MAP_BODY(work, floats_of(values, scale, zero_point));
        } else {
            MAP_BODY(work, by_any_scales(values, map, seg.begin + at, LANES));
        }
        MAP_EDGES(work, by_any_scales(values, map, seg.begin + at, count));
#endif
    }
    FINISH_WRITES();
}
