/* Writes each pixel's patch as one row of bytes. A segment's row is a pixel, and its length is the
 * bytes that one tap contributes. */
#include "common/segments.h"
#include "common/vectors.h"
#include "conv/image.h"

/* The last vector overlaps the one before, so that a lone item has no ragged end. */
INLINE void copy_run(__global uchar *to, __global const uchar *from, bool exists, uchar padding,
                     int length, segment part) {
    if (length < LANES) {
        for (int at = part.member; at < length; at += part.team)
            to[at] = exists ? from[at] : padding;
        return;
    }
    for (int step = part.member * LANES; step < length; step += part.team * LANES) {
        const int at = GROUP == 1 ? min(step, length - LANES) : step,
                  count = GROUP == 1 ? LANES : length - at;
        write_uchar(to + at, count, exists ? read_uchar(from + at, count) : (uchar16)(padding));
    }
}

KERNEL run(INPUT(uchar, x), OUTPUT(uchar, patches), PARAMETER(padding), IMAGE, long pixel_size,
           long patch_size, long first_pixel, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    if (!part.exists) return;
    const geometry shape = THIS_IMAGE;
    const patch own = patch_of(&shape, (int)(first_pixel + part.row));
    const uchar padding = value_at_uchar(PARAMETER_OF(padding), 0);
    const bool taps_adjoin = shape.dilation.y == 1 && pixel_size == row_length &&
                             own.corner.y >= 0 && own.corner.y + shape.taps.y <= shape.size.y;
    const int taps_at_once = taps_adjoin ? shape.taps.y : 1,
              length = taps_at_once * (int)row_length;

    __global uchar *row = TENSOR(patches) + part.row * patch_size;
    int written = 0;
    for (int down = 0; down < shape.taps.x; down++) {
        for (int across = 0; across < shape.taps.y; across += taps_at_once, written += length) {
            const int2 place = own.corner + (int2)(down, across) * shape.dilation;
            copy_run(row + written,
                     TENSOR(x) + pixel_index(own.image, place, shape.size) * pixel_size,
                     is_within(place, shape.size), padding, length, part);
        }
    }
    copy_run(row + written, TENSOR(x), false, padding, (int)patch_size - written, part);
}
