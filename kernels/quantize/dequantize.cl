#include "common/segments.h"
#include "quantize/channels.h"

/* The difference of two int32 values needs 33 bits, but its magnitude fits 32. */
INLINE floatv difference(intv codes, intv zero_points) {
    if (sizeof(STORED(CODE)) < sizeof(int)) return CONVERT(float)(codes - zero_points);
    const uintv magnitude = AS(uint)(max(codes, zero_points)) - AS(uint)(min(codes, zero_points));
    return codes < zero_points ? -CONVERT(float)(magnitude) : CONVERT(float)(magnitude);
}

KERNEL run(INPUT(STORED(CODE), q), OUTPUT(STORED(REAL), reals), CHANNELS, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    const channel_map map = CHANNELS_OF_ROW(part.row);
    const long row = part.row * row_length;
    FOR_EACH_STEP (at, part) {
        const long count = part.end - at;
        const floatv steps = difference(LOAD_CODES(CODE, TENSOR(q) + row + at, count),
                                        CONVERT(int)(zero_points_at(map, at, count)));
        STORE_REALS(REAL, TENSOR(reals) + row + at, count, steps * scales_at(map, at, count));
    }
}
