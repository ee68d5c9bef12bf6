/* Depthwise convolution as a layer of a chain. chain/descriptor.h has the method.
 *
 * Any filter takes three passes over a band of a strip: x is spread into words, the words are
 * multiplied, and the sums go through the stage. With VNNI, the usual ones take a single pass. */
#pragma once
#include "conv/cpu_strips.h"
#include "conv/cpu_words.h"
#ifdef CHAIN_VNNI
#include "conv/cpu_depthwise_vnni.h"
#endif

#define ROWS_AT_ONCE (X86_BITS == 512 ? 4 : 1)

/* `band` is [rows of x, words of a row]. */
INLINE void spread_band(layer_row layer, const strip *at, word *band, int word_taps) {
    const int row_words = layer->depthwise.row_words;
    const int rows = (at->rows - 1) * layer->taps.stride[0] +
                     (layer->taps.size[0] - 1) * layer->taps.dilation[0] + 1;
    tap_runs runs[CLQ_DEPTHWISE_WIDEST];
    const int run_count = find_runs(layer, at, layer->taps.stride[1], runs, row_words * word_taps);
    const int top = top_of(layer, at);
    NOT_UNROLLED for (int each = 0; each < row_words; each++) {
        const word_reader reader = reader_of(layer, runs + each * word_taps, word_taps, run_count);
        NOT_UNROLLED for (int row = 0; row < rows; row++) {
            line taps[MOST_TAPS_READ];
            read_taps(taps, &reader, at, top + row);
            spread(&band[row * row_words + each], taps, word_taps);
        }
    }
}

/* For `rows` rows of the result, which is a constant. `band` and `sums` are those of the first. */
INLINE void multiply_words(layer_row layer, const strip *at, const word *band, int16 *sums,
                           int rows, int word_taps) {
    const int row_words = layer->depthwise.row_words;
    const long row_step = row_words * layer->taps.stride[0];
    const long to_next_taps = row_words * (layer->taps.dilation[0] - 1);
    __global const line *weights = (__global const line *)(at->columns + 4);
    int16 held[ROWS_AT_ONCE][4];
    UNROLLED for (int i = 0; i < 4 * ROWS_AT_ONCE; i++)
        held[i / 4][i % 4] = at->columns[i % 4].bias;
    int left_in_row = row_words;
    NOT_UNROLLED for (int left = layer->taps.size[0] * row_words; left; left--) {
        UNROLLED for (int i = 0; i < 4 * ROWS_AT_ONCE; i++) {
            const int row = i / 4, quarter = i % 4;
            if (row >= rows) continue;
            held[row][quarter] = multiply_add(held[row][quarter], &band[row * row_step],
                                              (__global const word *)weights, quarter, word_taps);
        }
        weights += word_taps > 1 ? 4 : 2;
        band += --left_in_row ? 1 : 1 + to_next_taps;
        if (!left_in_row) left_in_row = row_words;
    }
    UNROLLED for (int i = 0; i < 4 * ROWS_AT_ONCE; i++) {
        if (i < 4 * rows) sums[i] = held[i / 4][i % 4];
    }
}

INLINE void sum_by_words(layer_row layer, const strip *at, word *band, int16 *sums, int word_taps) {
    spread_band(layer, at, band, word_taps);
    const int step = layer->depthwise.row_words * layer->taps.stride[0];
    int row = 0;
    NOT_UNROLLED for (; ROWS_AT_ONCE > 1 && row + ROWS_AT_ONCE <= at->rows; row += ROWS_AT_ONCE)
        multiply_words(layer, at, band + row * step, sums + 4 * row, ROWS_AT_ONCE, word_taps);
    NOT_UNROLLED for (; row < at->rows; row++)
        multiply_words(layer, at, band + row * step, sums + 4 * row, 1, word_taps);
}

HOLDS_ASSEMBLY void run_any_filter(layer_row layer, const share *own) {
    word band[CLQ_DEPTHWISE_BAND_WORDS];
    int16 sums[4 * CLQ_DEPTHWISE_TALLEST_BAND];
    FOR_EACH_STRIP (at, layer, own) {
        if (HAS_DOT && layer->depthwise.word_taps == 4) {
            sum_by_words(layer, &at, band, sums, 4);
        } else {
            sum_by_words(layer, &at, band, sums, SHORTS_IN_A_WORD);
        }
        finish_strip(layer, own, at.columns, place_in_result(layer, &at), at.rows, at.bytes, sums);
    }
}

INLINE void run_depthwise(layer_row layer, const share *own) {
    if (own->first_column == own->end_column) return;
#ifdef CHAIN_VNNI
    if (layer->depthwise.in_registers) {
        run_in_registers(layer, own);
        return;
    }
#endif
    run_any_filter(layer, own);
}
