/* im2col: writes each pixel's receptive field as one row of bytes, tap by tap, for a CPU. An item
 * takes a pixel. */
#include "conv/im2col.h"

/* The last vector overlaps the one before, so that there is no ragged end. */
INLINE void copy_run(__global uchar *to, __global const uchar *from, bool exists, uchar2 padding,
                     int length) {
    if (length < 16) {
        NOT_UNROLLED for (int at = 0; at < length; at++)
            to[at] = exists ? from[at] : at % 2 ? padding.y : padding.x;
        return;
    }
    for (int step = 0; step < length; step += 16) {
        const int at = min(step, length - 16);
        WRITE_ANYWHERE(uchar16, to + at,
                       exists ? vload16(0, from + at) : padding.s0101010101010101);
    }
}

KERNEL run(IM2COL, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const geometry shape = THIS_IMAGE;
    const uchar2 padding = THIS_PADDING;
    FOR_EACH_STEP (pixel, seg) {
        const receptive_field own = receptive_field_of(&shape, (int)(first_pixel + pixel));
        const int taps = taps_at_once(&shape, own, pixel_size == tap_size),
                  length = taps * (int)tap_size;
        __global uchar *row = TENSOR(im2col) + pixel * im2col_row_size;
        int written = 0;
        for (int down = 0; down < shape.taps.x; down++) {
            for (int across = 0; across < shape.taps.y; across += taps, written += length) {
                const int2 place = own.corner + (int2)(down, across) * shape.dilation;
                copy_run(row + written,
                         TENSOR(x) + pixel_index(own.image, place, shape.size) * pixel_size,
                         is_within(place, shape.size), padding, length);
            }
        }
        copy_run(row + written, TENSOR(x), false, padding, (int)im2col_row_size - written);
    }
}
