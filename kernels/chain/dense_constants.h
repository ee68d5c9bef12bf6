/* The constants of chain/dense.h.
 *
 * They are each quad's offset from the row's start, then for each vector the stage's
 * columns and its weights, a line to a quad. Weights with a zero point also have a vector of ones,
 * which gives the sum of a row, and the factors of that sum. */
#pragma once
#include "chain/stage_columns.h"

INLINE int row_length(layer_row layer) { return layer->result.channels * layer->dense.merged; }

INLINE int first_column_of(layer_row layer, int vector) {
    return max(min(16 * vector, row_length(layer) - 16), 0);
}

/* Where a tap's first channel lies among a row's quads, in bytes, for one of the merged pixels. */
INLINE int depth_of(layer_row layer, int pixel, int y, int x) {
    if (layer->taps.dilation[1] > 1)
        return (y * layer->taps.size[1] + x) * layer->dense.run_quads * 4;
    return y * layer->dense.run_quads * 4 + (pixel * layer->taps.stride[1] + x) * layer->x.channels;
}

/* Writes one lane of a vector's weights, and gives their sum. */
static uint pack_lane(layer_row layer, __global const uchar *filter, long4 strides, int flip,
                      int pixel, __global uchar *lane) {
    uint sum = 0;
    NOT_UNROLLED for (int y = 0; y < layer->taps.size[0]; y++) {
        NOT_UNROLLED for (int x = 0; x < layer->taps.size[1]; x++) {
            __global const uchar *tap = filter + y * strides.s1 + x * strides.s2;
            const uint first = depth_of(layer, pixel, y, x), channels = layer->x.channels;
            uint channel = 0;
            if (strides.s3 == 1 && first % 4 == 0) {
                int16 sums = 0;
                NOT_UNROLLED for (; channel + 16 <= channels; channel += 16) {
                    const uchar16 codes = vload16(0, tap + channel) ^ (uchar)flip;
                    __global int *to = (__global int *)(lane + (first + channel) / 4 * LINE);
                    const int4 quads = as_int4(codes);
                    to[0] = quads.x, to[16] = quads.y, to[32] = quads.z, to[48] = quads.w;
                    sums += convert_int16(as_char16(codes));
                }
                sum += sum_of_lanes(sums);
            }
            NOT_UNROLLED for (; channel < channels; channel++) {
                const uchar code = tap[channel * strides.s3] ^ flip;
                lane[(first + channel) / 4 * LINE + (first + channel) % 4] = code;
                sum += as_char(code);
            }
        }
    }
    return sum;
}

INLINE void clear_lines(__global uchar *lines, int count) {
    NOT_UNROLLED for (int i = 0; i < count; i++)
        write_line(lines + i * LINE, (line)(0));
}

INLINE void prepare_quads(layer_row layer, __global uchar *constants) {
    __global const clq_dense *dense = &layer->dense;
    __global const clq_taps *taps = &layer->taps;
    __global int *offsets = (__global int *)(constants + CLQ_TABLE_BYTES);
    const int runs_across = taps->dilation[1] > 1 ? taps->size[1] : 1;
    NOT_UNROLLED for (int quad = 0; quad < dense->quads; quad++) {
        const int run = quad / dense->run_quads;
        const int y = run / runs_across * taps->dilation[0],
                  x = run % runs_across * taps->dilation[1];
        offsets[quad] = (y * layer->x.width + x) * layer->x.channels + quad % dense->run_quads * 4;
    }
}

/* A part is a vector. */
static __attribute__((noinline)) void prepare_dense(layer_row layer, const sources *from,
                                                    __global uchar *constants, int part) {
    __global const clq_dense *dense = &layer->dense;
    __global uchar *weights = constants + dense->weights_at + part * dense->quads * LINE;
    const bool writes_ones = part == 0 && dense->ones_at;
    if (part == 0) prepare_quads(layer, constants);
    if (writes_ones) clear_lines(constants + dense->ones_at, dense->quads);
    clear_lines(weights, dense->quads);

    const int filters = layer->result.channels, flip = 128 - from->weight_sign_bit;
    const uint depth = layer->taps.size[0] * layer->taps.size[1] * layer->x.channels;
    int columns[16], added[16];
    NOT_UNROLLED for (int lane = 0; lane < 16; lane++) {
        const int column = min(first_column_of(layer, part) + lane, row_length(layer) - 1);
        const int filter = columns[lane] = column % filters, pixel = column / filters;
        const uint sum = pack_lane(layer, from->weights + filter * from->weight_strides.s0,
                                   from->weight_strides, flip, pixel, weights + 4 * lane);
        const int zero_point =
            as_char((uchar)(value_at_uchar(from->weight_zero_point, filter) ^ flip));
        added[lane] =
            as_int((uint)(dense->dot_shift - layer->x_zero_point) * (sum - depth * zero_point));
        if (dense->factors_at)
            ((__global int *)(constants + dense->factors_at))[16 * part + lane] = -zero_point;
        /* Any weight, read at every tap, becomes a 1. */
        if (writes_ones)
            pack_lane(layer, from->weights, (long4)(0), *from->weights ^ 1, pixel,
                      constants + dense->ones_at + 4 * lane);
    }
    prepare_stage_columns(layer, from,
                          (__global stage_columns *)(constants + dense->stage_at) + part, columns,
                          added);
}
