#include "common/rounding.h"
#include "common/segments.h"
#include "quantize/channels.h"

KERNEL run(INPUT(STORED(REAL), x), OUTPUT(STORED(CODE), codes), int2 limits, CHANNELS, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    const channel_map map = CHANNELS_OF_ROW(part.row);
    const long row = part.row * row_length;
    FOR_EACH_STEP (at, part) {
        const long count = part.end - at;
        const floatv reals = LOAD_REALS(REAL, TENSOR(x) + row + at, count);
        const intv steps = ROUND(divide_lanes(reals, scales_at(map, at, count)));
        const intv shifted = steps + CONVERT(int)(zero_points_at(map, at, count));
        STORE_CODES(CODE, TENSOR(codes) + row + at, count,
                    clamp_codes(shifted, limits.x, limits.y));
    }
}
