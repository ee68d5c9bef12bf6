/* The constants of a depthwise layer, a strip of the period to a part. */
#pragma once
#include "chain/stage_columns.h"

/* The tap, as (down, across), that has this place in a word. It may be beyond the filter. */
INLINE int2 tap_at(layer_row layer, int word, int place, int quarter) {
    const clq_depthwise own = layer->depthwise;
    if (!own.in_registers)
        return (int2)(word / own.row_words, word % own.row_words * own.word_taps + place);
    if (word < 5) return (int2)(word, place);
    return word == 5 ? (int2)(1 + place, 4) : (int2)(0, place == quarter ? 4 : 5);
}

/* Writes the weights of one quarter, and adds them up by lane. */
INLINE int16 prepare_quarter(layer_row layer, const sources *from, const int channels[16],
                             int quarter, __global uchar *words) {
    const int word_taps = layer->depthwise.word_taps, excess = layer->depthwise.excess;
    const long4 strides = from->weight_strides;
    int zero_points[16];
    NOT_UNROLLED for (int lane = 0; lane < 16; lane++)
        zero_points[lane] = value_at_uchar(from->weight_zero_point, channels[lane]);
    int16 sums = 0;
    NOT_UNROLLED for (int word = 0; word < layer->depthwise.words; word++) {
        uint16 packed = 0;
        NOT_UNROLLED for (int place = 0; place < word_taps; place++) {
            const int2 tap = tap_at(layer, word, place, quarter);
            if (tap.y >= layer->taps.size[1]) continue;
            __global const uchar *first = from->weights + tap.x * strides.y + tap.y * strides.z;
            int codes[16];
            NOT_UNROLLED for (int lane = 0; lane < 16; lane++)
                codes[lane] = first[channels[lane] * strides.x];
            const int16 weights = (vload16(0, codes) ^ from->weight_sign_bit) -
                                  (vload16(0, zero_points) ^ from->weight_sign_bit);
            packed |= word_taps == 4 ? as_uint16((weights - excess) & 0xff) << 8 * place
                                     : as_uint16(weights & 0xffff) << 16 * place;
            sums += weights;
        }
        if (word_taps == 1) {
            ((__global ushort16 *)words)[4 * word + quarter] = convert_ushort16(packed);
        } else {
            ((__global uint16 *)words)[4 * word + quarter] = packed;
        }
    }
    return sums;
}

static __attribute__((noinline)) void prepare_depthwise(layer_row layer, const sources *from,
                                                        __global uchar *constants, int in_period) {
    __global stage_columns *columns =
        (__global stage_columns *)(constants + CLQ_TABLE_BYTES +
                                   (long)in_period * layer->depthwise.strip_constants);
    const bool woven = layer->depthwise.is_woven;
    NOT_UNROLLED for (int quarter = 0; quarter < 4; quarter++) {
        int channels[16], added[16];
        NOT_UNROLLED for (int lane = 0; lane < 16; lane++) {
            const int byte = woven ? lane / 4 * 16 + 4 * quarter + lane % 4 : 16 * quarter + lane;
            channels[lane] = (in_period * LINE + byte) % layer->result.channels;
        }
        const int16 sums =
            prepare_quarter(layer, from, channels, quarter, (__global uchar *)(columns + 4));
        vstore16((layer->depthwise.dot_shift - layer->x_zero_point) * sums, 0, added);
        prepare_stage_columns(layer, from, columns + quarter, channels, added);
    }
}
