/* The constants of a depthwise layer, a strip of the period to a part. */
#pragma once
#include "chain/stage_columns.h"

/* Writes one channel's weights into its lane, and gives their sum. Taps beyond a row weigh 0. */
INLINE int prepare_lane(layer_row layer, const sources *from, int channel, int quarter, int lane,
                        __global uchar *weights) {
    const int word_taps = layer->depthwise.word_taps;
    const int row_words = layer->depthwise.row_words;
    const int zero_point = value_at_uchar(from->weight_zero_point, channel) ^ from->weight_sign_bit;
    const long4 strides = from->weight_strides;
    int sum = 0;
    NOT_UNROLLED for (int down = 0; down < layer->taps.size[0]; down++) {
        NOT_UNROLLED for (int across = 0; across < row_words * word_taps; across++) {
            int weight = 0, byte = 0;
            if (across < layer->taps.size[1]) {
                const long place = channel * strides.x + down * strides.y + across * strides.z;
                weight = (from->weights[place] ^ from->weight_sign_bit) - zero_point;
                byte = weight - layer->depthwise.excess;
            }
            const int word = down * row_words + across / word_taps;
            const int index = ((word * 4 + quarter) * 16 + lane) * word_taps + across % word_taps;
            if (word_taps == 4) {
                weights[index] = (uchar)byte;
            } else {
                ((__global short *)weights)[index] = (short)weight;
            }
            sum += weight;
        }
    }
    return sum;
}

static __attribute__((noinline)) void prepare_depthwise(layer_row layer, const sources *from,
                                                        __global uchar *constants, int in_period) {
    __global stage_columns *columns =
        (__global stage_columns *)(constants + CLQ_TABLE_BYTES +
                                   (long)in_period * layer->depthwise.strip_constants);
    const bool woven = layer->depthwise.word_taps > 1;
    NOT_UNROLLED for (int quarter = 0; quarter < 4; quarter++) {
        int channels[16], added[16];
        NOT_UNROLLED for (int lane = 0; lane < 16; lane++) {
            const int byte = woven ? lane / 4 * 16 + 4 * quarter + lane % 4 : 16 * quarter + lane;
            channels[lane] = (in_period * LINE + byte) % layer->result.channels;
            added[lane] =
                -layer->x_zero_point * prepare_lane(layer, from, channels[lane], quarter, lane,
                                                    (__global uchar *)(columns + 4));
        }
        prepare_stage_columns(layer, from, columns + quarter, channels, added);
    }
}
