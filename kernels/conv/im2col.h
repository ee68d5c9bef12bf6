/* Sizes are in bytes: of a pixel of x, of the part of it that a group reads, and of a row of the
 * im2col matrix. */
#pragma once
#include "common/segments.h"
#include "conv/image.h"

#define IM2COL \
    INPUT(uchar, x), OUTPUT(uchar, im2col), PARAMETER(padding), long code_size, IMAGE, \
        long pixel_size, long tap_size, long im2col_row_size, long first_pixel

/* Two bytes of padding. */
#define THIS_PADDING \
    as_uchar2((ushort)(code_size == 1 ? value_at_uchar(PARAMETER_OF(padding), 0) * 0x101 \
                                      : value_at_ushort(PARAMETER_OF(padding), 0)))

/* A whole row of taps if they adjoin in x, and otherwise one. */
INLINE int taps_at_once(const geometry *shape, receptive_field own, bool reads_whole_pixels) {
    const bool within = own.corner.y >= 0 && own.corner.y + shape->taps.y <= shape->size.y;
    return reads_whole_pixels && shape->dilation.y == 1 && within ? shape->taps.y : 1;
}
