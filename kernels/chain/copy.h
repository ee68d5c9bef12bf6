/* Copies an image of any strides. It lies `taps.before` within the result, whose other pixels hold
 * x's zero point. It reads operands where they lie, so it reads nothing beyond them.
 *
 * A share is rows of the result, or pieces of the only one. */
#pragma once
#include "chain/layer.h"
#include "common/lines.h"

/* The last line overlaps the one before it. */
static __attribute__((noinline)) void copy_run(__global uchar *to, __global const uchar *from,
                                               int count, int flips) {
    if (count < LINE) {
        write_part(to, count, read_part(from, count) ^ flips);
        return;
    }
    NOT_UNROLLED for (long at = 0; at < count - LINE; at += LINE)
        write_line(to + at, read_line(from + at) ^ flips);
    write_line(to + count - LINE, read_line(from + count - LINE) ^ flips);
}

static void fill_run(__global uchar *to, int count, int bytes) {
    NOT_UNROLLED for (int at = 0; at < count; at += LINE)
        write_up_to(to + at, count - at, (line)(bytes));
}

/* Byte i of 48 comes from pixel i / 3 of plane i % 3. */
#define FROM_PLANES(i) ((i) % 3 * 16 + (i) / 3)
#define FOUR_FROM_PLANES(i) \
    FROM_PLANES(i), FROM_PLANES(i + 1), FROM_PLANES(i + 2), FROM_PLANES(i + 3)
#define PIXELS_FROM_PLANES(first, last, i) \
    __builtin_shufflevector(first, last, FOUR_FROM_PLANES(i), FOUR_FROM_PLANES(i + 4), \
                            FOUR_FROM_PLANES(i + 8), FOUR_FROM_PLANES(i + 12))

/* For 16 or more pixels of a picture whose three colours lie apart. */
INLINE void interleave_planes(__global uchar *to, __global const uchar *from, long plane, int count,
                              int flips) {
    typedef uchar bytes32 __attribute__((ext_vector_type(32)));
    NOT_UNROLLED for (int next = 0; next < count; next += 16) {
        const int at = min(next, count - 16);
        int4 planes[3];
        UNROLLED for (int i = 0; i < 3; i++)
            planes[i] = as_int4(vload16(0, from + i * plane + at)) ^ flips;
        const bytes32 first = __builtin_astype((int8)(planes[0], planes[1]), bytes32);
        const bytes32 last = __builtin_astype((int8)(planes[2], planes[2]), bytes32);
        WRITE_ANYWHERE(uchar16, to + 3 * at, PIXELS_FROM_PLANES(first, last, 0));
        WRITE_ANYWHERE(uchar16, to + 3 * at + 16, PIXELS_FROM_PLANES(first, last, 16));
        WRITE_ANYWHERE(uchar16, to + 3 * at + 32, PIXELS_FROM_PLANES(first, last, 32));
    }
}

/* For pixels of one to two vectors, which overlap. */
#define COPY_SHORT_PIXELS(size) \
    NOT_UNROLLED for (int i = 0; i < count; i++, to += channels, from += pixel_stride) { \
        const int last = channels - size; \
        WRITE_ANYWHERE(uchar##size, to, vload##size(0, from) ^ (uchar)flips); \
        WRITE_ANYWHERE(uchar##size, to + last, vload##size(0, from + last) ^ (uchar)flips); \
    }

INLINE void copy_pixels(layer_row layer, __global uchar *to, __global const uchar *from, int count,
                        int flips) {
    const int channels = layer->x.channels;
    const long pixel_stride = layer->x_strides[1], channel_stride = layer->x_strides[2];
    if (channel_stride == 1 && pixel_stride == channels) {
        copy_run(to, from, count * channels, flips);
    } else if (pixel_stride == 1 && channels == 3 && count >= 16) {
        interleave_planes(to, from, channel_stride, count, flips);
    } else if (channel_stride == 1 && channels >= 8 && channels < 16) {
        COPY_SHORT_PIXELS(8)
    } else if (channel_stride == 1 && channels >= 16 && channels <= 32) {
        COPY_SHORT_PIXELS(16)
    } else if (channel_stride == 1 && channels >= 4) {
        NOT_UNROLLED for (int i = 0; i < count; i++)
            copy_run(to + i * channels, from + i * pixel_stride, channels, flips);
    } else {
        NOT_UNROLLED for (int channel = 0; channel < channels; channel++) {
            NOT_UNROLLED for (long i = 0; i < count; i++)
                to[i * channels + channel] =
                    from[i * pixel_stride + channel * channel_stride] ^ (uchar)flips;
        }
    }
}

static __attribute__((noinline)) void run_copy(layer_row layer, const share *own) {
    const int flips = as_int((uint)layer->flip * 0x01010101u);
    const int border = as_int((uint)layer->x_zero_point * 0x01010101u) ^ flips;
    const int channels = layer->x.channels, width = layer->result.width;
    if (layer->piece) {
        const int start = own->first_row * layer->piece;
        const int end = min(own->end_row * layer->piece, channels);
        copy_run(own->result + start, own->x + start, end - start, flips);
        return;
    }
    const int left = clamp(layer->taps.before[1], 0, width);
    const int right = clamp(layer->taps.before[1] + layer->x.width, left, width);
    NOT_UNROLLED for (int row = own->first_row; row < own->end_row; row++) {
        __global uchar *to = own->result + row * width * channels;
        const long y = row - layer->taps.before[0], x = left - layer->taps.before[1];
        if (y < 0 || y >= layer->x.height || left == right) {
            fill_run(to, width * channels, border);
            continue;
        }
        fill_run(to, left * channels, border);
        copy_pixels(layer, to + left * channels,
                    own->x + y * layer->x_strides[0] + x * layer->x_strides[1], right - left,
                    flips);
        fill_run(to + right * channels, (width - right) * channels, border);
    }
}
