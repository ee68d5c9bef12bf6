/* 3 x 3 and 5 x 5 depthwise filters in registers, with AVX-512 VNNI. The stride is 1 or 2 along
 * both axes, and is a constant wherever a function that takes it is inlined. */
#pragma once
#include "conv/cpu_strips.h"
#include "conv/cpu_words.h"

/* Where a strip's sums go: through the usual stage at once, or else to finish_strip. */
typedef struct {
    bool is_plain;
    line_stage stage;
    __global uchar *result;
    long step;
    int16 *kept;
} outlet;

INLINE outlet outlet_of(layer_row layer, const share *own, const strip *at, int16 *kept) {
    const outlet to = {has_plain_stage(layer), plain_stage_of(layer),
                       own->result + place_in_result(layer, at), row_bytes_of(layer->result), kept};
    return to;
}

INLINE void put_row(outlet *to, const strip *at, const int16 sums[4]) {
    if (to->is_plain) {
        quarter_scales scale[4];
        FOR_EACH_QUARTER (i) scale[i] = at->columns[i].scale;
        FETCH_EARLY(to->result, 2 * LINE);
        write_up_to(to->result, at->bytes, half_even_line(to->stage, sums, scale));
        to->result += to->step;
    } else {
        FOR_EACH_QUARTER (i) *to->kept++ = sums[i];
    }
}

INLINE void add_word(int16 sums[4], const int16 x[4], __global const word *weights) {
    FOR_EACH_QUARTER (i) sums[i] = add_bytes(sums[i], x[i], weights->of[i]);
}

/* Moves a window of three rows of words down, to end at this row of x. */
INLINE void slide(int16 window[12], const word_reader *from, const strip *at, int row) {
    line taps[MOST_TAPS_READ];
    read_taps(taps, from, at, row);
    UNROLLED for (int i = 0; i < 8; i++)
        window[i] = window[i + 4];
    weave(window + 8, taps[0], taps[1], taps[2], taps[2]);
}

INLINE void sum_3x3(layer_row layer, const strip *at, outlet to, int stride) {
    tap_runs runs[3];
    const word_reader reader = reader_of(layer, runs, 3, find_runs(layer, at, stride, runs, 3));
    const int excess = (layer->depthwise.excess & 255) * 0x010101;
    int16 weights[12], window[12];
    UNROLLED for (int i = 0; i < 12; i++) {
        weights[i] = ((__global const int16 *)(at->columns + 4))[i];
        window[i] = 0;
    }
    int x_row = top_of(layer, at);
    slide(window, &reader, at, x_row++);
    if (stride == 1) slide(window, &reader, at, x_row++);
    NOT_UNROLLED for (int left = at->rows; left; left--) {
        slide(window, &reader, at, x_row++);
        if (stride == 2) slide(window, &reader, at, x_row++);
        int16 sums[4];
        FOR_EACH_QUARTER (i) sums[i] = at->columns[i].bias;
        UNROLLED for (int i = 0; i < 12; i++)
            sums[i % 4] = add_bytes(sums[i % 4], window[i], weights[i]);
        if (excess) {
            UNROLLED for (int i = 0; i < 12; i++)
                sums[i % 4] = add_bytes(sums[i % 4], window[i], excess);
        }
        put_row(&to, at, sums);
    }
}

/* Five rows of words would not fit, so each row of x is added at once to the `open` rows of the
 * result that it serves. The first of those is the next to end. */
INLINE void add_row(int16 open[5][4], line last_taps[5], const word_reader *from, const strip *at,
                    int row, int down, int stride) {
    line taps[MOST_TAPS_READ];
    int16 x[4];
    read_taps(taps, from, at, row);
    weave(x, taps[0], taps[1], taps[2], taps[3]);
    __global const word *weights = (__global const word *)(at->columns + 4);
    UNROLLED for (int i = 0; i < 5; i++) {
        if (down >= i * stride) add_word(open[i], x, weights + down - i * stride);
        last_taps[i] = i < 4 ? last_taps[i + 1] : taps[4];
    }
}

/* The last column of taps makes two more words, so there are seven in all. */
INLINE void sum_5x5(layer_row layer, const strip *at, outlet to, int stride) {
    tap_runs runs[5];
    const word_reader reader = reader_of(layer, runs, 5, find_runs(layer, at, stride, runs, 5));
    __global const word *weights = (__global const word *)(at->columns + 4);
    const int last = 4 / stride;
    int16 open[5][4] = {0};
    line last_taps[5] = {0};
    int x_row = top_of(layer, at) + 1 - stride;
    NOT_UNROLLED for (int row = -last; row < at->rows; row++) {
        UNROLLED for (int i = 0; i < 16; i++)
            open[i / 4][i % 4] = open[i / 4 + 1][i % 4];
        FOR_EACH_QUARTER (i) open[last][i] = at->columns[i].bias;
        if (stride == 2) add_row(open, last_taps, &reader, at, x_row++, 3, stride);
        add_row(open, last_taps, &reader, at, x_row++, 4, stride);
        if (row < 0) continue;
        int16 x[4];
        weave(x, last_taps[1], last_taps[2], last_taps[3], last_taps[4]);
        add_word(open[0], x, weights + 5);
        FOR_EACH_QUARTER (i) x[i] = woven_alone(last_taps[0]);
        add_word(open[0], x, weights + 6);
        put_row(&to, at, open[0]);
    }
}

#define DEFINE_RUN(name, sum, stride) \
    HOLDS_ASSEMBLY void name(layer_row layer, const share *own) { \
        int16 kept[4 * CLQ_DEPTHWISE_TALLEST_BAND]; \
        FOR_EACH_STRIP (at, layer, own) { \
            const outlet to = outlet_of(layer, own, &at, kept); \
            sum(layer, &at, to, stride); \
            if (to.is_plain) continue; \
            finish_strip(layer, own, at.columns, place_in_result(layer, &at), at.rows, at.bytes, \
                         kept); \
        } \
    }
DEFINE_RUN(run_3x3, sum_3x3, 1)
DEFINE_RUN(run_strided_3x3, sum_3x3, 2)
DEFINE_RUN(run_5x5, sum_5x5, 1)
DEFINE_RUN(run_strided_5x5, sum_5x5, 2)

INLINE void run_in_registers(layer_row layer, const share *own) {
    const bool is_strided = layer->taps.stride[0] == 2;
    if (layer->taps.size[0] == 3) {
        is_strided ? run_strided_3x3(layer, own) : run_3x3(layer, own);
    } else {
        is_strided ? run_strided_5x5(layer, own) : run_5x5(layer, own);
    }
}
