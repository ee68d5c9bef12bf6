/* The constants of chain/dense.h.
 *
 * They are each quad's offset from the row's start, then for each vector the stage's columns, and
 * its weights as chain/dot.h has them. Bytes cannot hold a weight less its zero point, so those
 * that have one come with a vector of ones, which gives a row's sum, and with that sum's factors.
 */
#pragma once
#include "chain/stage_columns.h"

INLINE int row_length(layer_row layer) { return layer->result.channels * layer->dense.merged; }

INLINE int first_column_of(layer_row layer, int vector) {
    return max(min(16 * vector, row_length(layer) - 16), 0);
}

INLINE bool is_grouped(layer_row layer) { return layer->dense.span < layer->x.channels; }

INLINE int first_input_of(layer_row layer, int vector) {
    __global const clq_dense *dense = &layer->dense;
    return min(first_column_of(layer, vector) / dense->group[1] * dense->group[0],
               layer->x.channels - dense->span);
}

/* Where a tap's first channel lies among a row's quads, in bytes, for one of the merged pixels. */
INLINE int depth_of(layer_row layer, int pixel, int y, int x) {
    const int across = layer->dense.has_run_for_each_tap
                           ? x * layer->dense.run_quads * 4
                           : (pixel * layer->taps.stride[1] + x) * layer->x.channels;
    return y * layer->dense.tap_row_depth + across;
}

/* Where one lane's weights come from. Each is XORed with `flip`, which makes it signed. */
typedef struct {
    __global const uchar *filter;
    long4 strides;
    int flip, zero_point;
    int first_input; /* of its group, within the span */
} lane_source;

/* Sixteen neighbouring weights, which begin a quad. */
INLINE void put_quads(__global int *to, char16 weights, int zero_point, bool are_shorts) {
    const short16 centred = convert_short16(weights) - (short)zero_point;
    const int4 first = are_shorts ? as_int4(centred.even) : as_int4(weights);
    const int4 second = as_int4(centred.odd);
    const int step = are_shorts ? 32 : 16;
    to[0] = first.x, to[step] = first.y, to[2 * step] = first.z, to[3 * step] = first.w;
    if (are_shorts) to[16] = second.x, to[48] = second.y, to[80] = second.z, to[112] = second.w;
}

/* Writes one lane of a vector's weights, and gives their sum. Shorts lose their zero point. */
static uint pack_lane(layer_row layer, const lane_source *from, int pixel, __global uchar *lane) {
    const uint channels = layer->dense.group[0], quad_bytes = layer->dense.weight_lines * LINE;
    const bool are_shorts = layer->dense.weight_lines > 1;
    const lane_source own = *from;
    int16 sums = 0;
    uint sum = 0;
    NOT_UNROLLED for (int i = 0; i < layer->taps.size[0] * layer->taps.size[1]; i++) {
        const int y = i / layer->taps.size[1], x = i % layer->taps.size[1];
        __global const uchar *tap = own.filter + y * own.strides.s1 + x * own.strides.s2;
        uint depth = depth_of(layer, pixel, y, x) + own.first_input, channel = 0;
        const bool has_quads = own.strides.s3 == 1 && depth % 4 == 0;
        NOT_UNROLLED for (; has_quads && channel + 16 <= channels; channel += 16, depth += 16) {
            const char16 weights = as_char16(vload16(0, tap + channel) ^ (uchar)own.flip);
            put_quads((__global int *)(lane + depth / 4 * quad_bytes), weights, own.zero_point,
                      are_shorts);
            sums += convert_int16(weights);
        }
        NOT_UNROLLED for (; channel < channels; channel++, depth++) {
            const char weight = as_char((uchar)(tap[channel * own.strides.s3] ^ own.flip));
            __global uchar *quad = lane + depth / 4 * quad_bytes;
            if (are_shorts) {
                *(__global short *)(quad + depth % 2 * LINE + (depth & 2)) =
                    weight - own.zero_point;
            } else {
                quad[depth % 4] = weight;
            }
            sum += weight;
        }
    }
    return sum + sum_of_lanes(sums);
}

INLINE void clear_lines(__global uchar *lines, int count) {
    NOT_UNROLLED for (int i = 0; i < count; i++)
        write_line(lines + i * LINE, (line)(0));
}

INLINE void prepare_quads(layer_row layer, __global uchar *constants) {
    __global const clq_dense *dense = &layer->dense;
    __global const clq_taps *taps = &layer->taps;
    __global int *offsets = (__global int *)(constants + CLQ_TABLE_BYTES);
    const int runs_across = dense->has_run_for_each_tap ? taps->size[1] : 1;
    NOT_UNROLLED for (int quad = 0; quad < dense->quads; quad++) {
        const int run = quad / dense->run_quads;
        const int y = run / runs_across * taps->dilation[0],
                  x = run % runs_across * taps->dilation[1];
        offsets[quad] = (y * layer->x.width + x) * layer->x.channels + quad % dense->run_quads * 4;
    }
}

/* Any weight, read at every tap, becomes a 1. */
INLINE void prepare_ones(layer_row layer, __global const uchar *weight, __global uchar *ones) {
    const lane_source all_ones = {weight, (long4)(0), *weight ^ 1, 0, 0};
    clear_lines(ones, layer->dense.quads);
    NOT_UNROLLED for (int lane = 0; lane < 16; lane++) {
        const int pixel = min(lane / layer->result.channels, layer->dense.merged - 1);
        pack_lane(layer, &all_ones, pixel, ones + 4 * lane);
    }
}

/* A part is a vector. */
static __attribute__((noinline)) void prepare_dense(layer_row layer, const sources *from,
                                                    __global uchar *constants, int part) {
    __global const clq_dense *dense = &layer->dense;
    const int lines = dense->quads * dense->weight_lines;
    __global uchar *weights = constants + dense->weights_at + part * lines * LINE;
    __global int *factors = (__global int *)(constants + dense->factors_at) + 16 * part;
    if (part == 0) prepare_quads(layer, constants);
    if (part == 0 && dense->ones_at) prepare_ones(layer, from->weights, constants + dense->ones_at);
    clear_lines(weights, lines);

    const int filters = layer->result.channels, flip = 128 - from->weight_sign_bit;
    const uint depth = layer->taps.size[0] * layer->taps.size[1] * dense->group[0];
    int columns[16], added[16];
    NOT_UNROLLED for (int lane = 0; lane < 16; lane++) {
        const int column = min(first_column_of(layer, part) + lane, row_length(layer) - 1);
        const int filter = columns[lane] = column % filters;
        const lane_source own = {
            from->weights + filter * from->weight_strides.s0, from->weight_strides, flip,
            as_char((uchar)(value_at_uchar(from->weight_zero_point, filter) ^ flip)),
            filter / dense->group[1] * dense->group[0] - first_input_of(layer, part)};
        const uint sum =
            pack_lane(layer, &own, column / filters, weights + 4 * lane) - depth * own.zero_point;
        added[lane] = as_int((uint)(dense->dot_shift - layer->x_zero_point) * sum);
        if (dense->factors_at) factors[lane] = -own.zero_point;
    }
    prepare_stage_columns(layer, from,
                          (__global stage_columns *)(constants + dense->stage_at) + part, columns,
                          added);
}
