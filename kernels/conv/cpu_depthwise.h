/* Depthwise convolution as a layer of a chain. chain/descriptor.h has the method.
 *
 * Any filter takes three passes over a band of a strip: x is spread into words, the words are
 * multiplied, and the sums go through the stage. With AVX-512 VNNI, the usual ones take only one.
 */
#pragma once
#include "conv/cpu_strips.h"
#include "conv/cpu_words.h"
#if defined(CHAIN_VNNI) && WORDS == 16
#define IN_REGISTERS
#include "conv/cpu_depthwise_vnni.h"
#endif

/* The quarters of sums that the registers hold. They are taken from four rows where there are so
 * many, since rows share their weights. */
#define HELD_SUMS (X86_BITS == 512 ? 16 : 4)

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

/* For some rows of the result and the quarters from `first` on, whose counts are constants. `band`
 * and `sums` are those of the first row. */
INLINE void multiply_words(layer_row layer, const strip *at, const word *band, int16 *sums,
                           int rows, int first, int quarters, int word_taps) {
    const int row_words = layer->depthwise.row_words;
    const long row_step = row_words * layer->taps.stride[0];
    const long to_next_taps = row_words * (layer->taps.dilation[0] - 1);
    __global const line *weights = (__global const line *)(at->columns + 4);
    int16 held[HELD_SUMS];
    UNROLLED for (int i = 0; i < HELD_SUMS; i++)
        held[i] = at->columns[first + i % quarters].bias;
    int left_in_row = row_words;
    NOT_UNROLLED for (int left = layer->depthwise.words; left; left--) {
        UNROLLED for (int i = 0; i < HELD_SUMS; i++) {
            if (i >= rows * quarters) continue;
            held[i] = multiply_add(held[i], &band[i / quarters * row_step],
                                   (__global const word *)weights, first + i % quarters, word_taps);
        }
        weights += word_taps > 1 ? 4 : 2;
        band += --left_in_row ? 1 : 1 + to_next_taps;
        if (!left_in_row) left_in_row = row_words;
    }
    UNROLLED for (int i = 0; i < HELD_SUMS; i++) {
        if (i < rows * quarters) sums[i / quarters * 4 + first + i % quarters] = held[i];
    }
}

INLINE void sum_by_words(layer_row layer, const strip *at, word *band, int16 *sums, int word_taps) {
    spread_band(layer, at, band, word_taps);
    const int step = layer->depthwise.row_words * layer->taps.stride[0];
    int row = 0;
    NOT_UNROLLED for (; row + 4 <= at->rows; row += 4) {
        NOT_UNROLLED for (int first = 0; first < 4; first += HELD_SUMS / 4) {
            multiply_words(layer, at, band + row * step, sums + 4 * row, 4, first, HELD_SUMS / 4,
                           word_taps);
        }
    }
    NOT_UNROLLED for (; row < at->rows; row++)
        multiply_words(layer, at, band + row * step, sums + 4 * row, 1, 0, 4, word_taps);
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
#ifdef IN_REGISTERS
    if (layer->depthwise.in_registers) {
        run_in_registers(layer, own);
        return;
    }
#endif
    run_any_filter(layer, own);
}
