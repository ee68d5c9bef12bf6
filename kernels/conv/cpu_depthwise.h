/* Depthwise convolution as a layer of a chain. chain/descriptor.h has the method.
 *
 * Any filter takes three passes over a band of a strip: x is spread into words, the words are
 * multiplied, and the sums go through the stage. With VNNI, a 3 x 3 filter does all three at once,
 * in registers. */
#pragma once
#include "conv/cpu_strips.h"

#define ROWS_AT_ONCE (X86_BITS == 512 ? 4 : 1)

#if X86_BITS
typedef int16 word_quarter;

INLINE void spread(word_quarter to[4], const line taps[], int word_taps) {
    if (word_taps == 4) {
        weave(to, taps[0], taps[1], taps[2], taps[3]);
        return;
    }
    const line pairs[2] = {vpunpcklbw(taps[0], taps[1]), vpunpckhbw(taps[0], taps[1])};
    FOR_EACH_QUARTER (i) to[i] = i % 2 ? vpunpckhbw(pairs[i / 2], 0) : vpunpcklbw(pairs[i / 2], 0);
}
#else
typedef short16 word_quarter;

INLINE void spread(word_quarter to[4], const line taps[], int word_taps) {
    FOR_EACH_QUARTER (i) to[i] = convert_short16(quarter_of(taps[0], i));
}
#endif

#ifdef CHAIN_VNNI
#include "arch/x86/vnni.h"
#if WORDS == 16
#define ON_QUARTERS(instruction, sums, a, b) instruction(sums, a, b)
#else
#define ON_QUARTERS(instruction, sums, a, b) \
    (int16)(instruction(sums.lo, a.lo, b.lo), instruction(sums.hi, a.hi, b.hi))
#endif
#endif

INLINE int16 multiply_add(int16 sums, word_quarter x, word_quarter weights, int word_taps) {
#if defined(CHAIN_VNNI)
    return word_taps == 4 ? ON_QUARTERS(vpdpbusd, sums, x, weights)
                          : ON_QUARTERS(vpdpwssd, sums, x, weights);
#elif X86_BITS
    return as_int16(as_uint16(sums) + as_uint16(vpmaddwd_line(x, weights)));
#else
    return as_int16(as_uint16(sums) + as_uint16(convert_int16(x) * convert_int16(weights)));
#endif
}

INLINE int row_bytes_of(clq_image image) { return image.width * image.channels; }

/* `sums` has four quarters for each of the strip's rows. */
HOLDS_ASSEMBLY void finish_strip(layer_row layer, const share *own, const strip *at,
                                 const int16 *sums, long place) {
    const int step = row_bytes_of(layer->result), rows = at->rows, bytes = at->bytes;
    const columns_row columns[4] = {at->columns, at->columns + 1, at->columns + 2, at->columns + 3};
    line others[CLQ_DEPTHWISE_TALLEST_BAND], codes[CLQ_DEPTHWISE_TALLEST_BAND];
    NOT_UNROLLED for (int row = 0; layer->stage.combines && row < rows; row++)
        others[row] = read_line(own->other + place + row * step);
    finish_lines(layer, own->constants, sums, columns, true, others, codes, rows);
    __global uchar *result = own->result + place;
    NOT_UNROLLED for (int row = 0; row < rows; row++)
        write_up_to(result + row * step, bytes, codes[row]);
}

/* `words` is [rows of x, words of a row, quarters]. */
INLINE void spread_band(layer_row layer, const strip *at, word_quarter *words, int word_taps) {
    const int row_words = layer->depthwise.row_words;
    const int rows = (at->rows - 1) * layer->taps.stride[0] +
                     (layer->taps.size[0] - 1) * layer->taps.dilation[0] + 1;
    const line padding = line_of_byte(layer->x_zero_point);
    NOT_UNROLLED for (int word = 0; word < row_words; word++) {
        run_of_bytes leading[4];
        UNROLLED for (int i = 0; i < 4; i++) {
            if (i < word_taps) leading[i] = at->runs[word * word_taps + i][0];
        }
        NOT_UNROLLED for (int row = 0; row < rows; row++) {
            line taps[4];
            read_taps(taps, word_taps, at, word * word_taps, leading, padding, at->top + row);
            spread(words + 4 * (row * row_words + word), taps, word_taps);
        }
    }
}

/* For `rows` rows of the result, which is a constant. `words` and `sums` are those of the first. */
INLINE void multiply_words(layer_row layer, const strip *at, const word_quarter *words, int16 *sums,
                           int rows, int word_taps) {
    const int row_words = layer->depthwise.row_words;
    const long row_step = 4 * row_words * layer->taps.stride[0];
    const long to_next_taps = 4 * row_words * (layer->taps.dilation[0] - 1);
    __global const word_quarter *weights = (__global const word_quarter *)(at->columns + 4);
    int16 held[ROWS_AT_ONCE][4];
    UNROLLED for (int i = 0; i < 4 * ROWS_AT_ONCE; i++)
        held[i / 4][i % 4] = at->columns[i % 4].bias;
    int left_in_row = row_words;
    NOT_UNROLLED for (int left = layer->taps.size[0] * row_words; left; left--) {
        UNROLLED for (int i = 0; i < 4 * ROWS_AT_ONCE; i++) {
            const int row = i % ROWS_AT_ONCE, quarter = i / ROWS_AT_ONCE;
            if (row >= rows) continue;
            held[row][quarter] = multiply_add(held[row][quarter], words[row * row_step + quarter],
                                              weights[quarter], word_taps);
        }
        weights += 4;
        words += --left_in_row ? 4 : 4 + to_next_taps;
        if (!left_in_row) left_in_row = row_words;
    }
    UNROLLED for (int i = 0; i < 4 * ROWS_AT_ONCE; i++) {
        if (i < 4 * rows) sums[i] = held[i / 4][i % 4];
    }
}

INLINE void sum_by_words(layer_row layer, const strip *at, word_quarter *words, int16 *sums,
                         int word_taps) {
    spread_band(layer, at, words, word_taps);
    const int step = 4 * layer->depthwise.row_words * layer->taps.stride[0];
    int row = 0;
    NOT_UNROLLED for (; ROWS_AT_ONCE > 1 && row + ROWS_AT_ONCE <= at->rows; row += ROWS_AT_ONCE)
        multiply_words(layer, at, words + row * step, sums + 4 * row, ROWS_AT_ONCE, word_taps);
    NOT_UNROLLED for (; row < at->rows; row++)
        multiply_words(layer, at, words + row * step, sums + 4 * row, 1, word_taps);
}

HOLDS_ASSEMBLY void run_any_strip(layer_row layer, const share *own, strip *at, long place) {
    word_quarter words[4 * CLQ_DEPTHWISE_BAND_WORDS];
    int16 sums[4 * CLQ_DEPTHWISE_TALLEST_BAND];
    const int word_taps = layer->depthwise.word_taps;
    find_runs(layer, at, layer->depthwise.row_words * word_taps);
#ifdef CHAIN_VNNI
    if (word_taps == 4) {
        sum_by_words(layer, at, words, sums, 4);
    } else
#endif
        sum_by_words(layer, at, words, sums, X86_BITS ? 2 : 1);
    finish_strip(layer, own, at, sums, place);
}

#ifdef CHAIN_VNNI
/* A window of three rows of words slides down the strip. */
HOLDS_ASSEMBLY void run_3x3_strip(layer_row layer, const share *own, strip *restrict at,
                                  long place) {
    find_runs(layer, at, 3);
    const run_of_bytes leading[3] = {at->runs[0][0], at->runs[1][0], at->runs[2][0]};
    const line padding = line_of_byte(layer->x_zero_point);
    const int excess = layer->depthwise.excess & 255, stride = layer->taps.stride[0];
    const int step = row_bytes_of(layer->result);
    const bool plain = has_plain_stage(layer);
    const line_stage stage = plain_stage_of(layer);
    const columns_row columns = at->columns;
    __global uchar *result = own->result + place;
    int16 weights[12], window[12], kept[4 * CLQ_DEPTHWISE_TALLEST_BAND];
    UNROLLED for (int i = 0; i < 12; i++) {
        weights[i] = ((__global const int16 *)(columns + 4))[i];
        window[i] = padding;
    }
    int x_row = at->top;
    NOT_UNROLLED for (int row = 0; row < at->rows; row++, result += step) {
        NOT_UNROLLED do {
            line taps[3];
            read_taps(taps, 3, at, 0, leading, padding, x_row++);
            UNROLLED for (int i = 0; i < 8; i++)
                window[i] = window[i + 4];
            weave(window + 8, taps[0], taps[1], taps[2], taps[2]);
        } while (x_row < at->top + row * stride + 3);
        int16 sums[4];
        FOR_EACH_QUARTER (i) sums[i] = columns[i].bias;
        UNROLLED for (int i = 0; i < 12; i++)
            sums[i % 4] = multiply_add(sums[i % 4], window[i], weights[i], 4);
        if (excess) {
            UNROLLED for (int i = 0; i < 12; i++)
                sums[i % 4] = multiply_add(sums[i % 4], window[i], excess * 0x010101, 4);
        }
        if (plain) {
            quarter_scales scale[4];
            FOR_EACH_QUARTER (i) scale[i] = columns[i].scale;
            write_up_to(result, at->bytes, half_even_line(stage, sums, scale));
        } else {
            FOR_EACH_QUARTER (i) kept[4 * row + i] = sums[i];
        }
    }
    if (!plain) finish_strip(layer, own, at, kept, place);
}
#else
#define run_3x3_strip run_any_strip
#endif

/* A share's columns are strips. */
HOLDS_ASSEMBLY void run_depthwise(layer_row layer, const share *own) {
    const int period = layer->depthwise.period, strips = layer->depthwise.period_strips;
    const int band = layer->depthwise.band, row_bytes = row_bytes_of(layer->result);
    strip at;
    at.x = own->x;
    at.x_rows = layer->x.height;
    at.x_row_bytes = row_bytes_of(layer->x);
    NOT_UNROLLED for (int row = own->first_row; row < own->end_row; row += at.rows) {
        const int left = own->end_row - row;
        at.rows = left <= band ? left : min(band, left - left / 2); /* no last band is short */
        at.top = row * layer->taps.stride[0] - layer->taps.before[0];
        int in_period = own->first_column % strips;
        at.start = own->first_column / strips * period + in_period * LINE;
        NOT_UNROLLED for (int column = own->first_column; column < own->end_column; column++) {
            at.bytes = min(min(LINE, period - in_period * LINE), row_bytes - at.start);
            at.columns = (columns_row)(own->constants + CLQ_TABLE_BYTES +
                                       (long)in_period * layer->depthwise.strip_constants);
            const long place = (long)row * row_bytes + at.start;
            if (layer->depthwise.in_registers) {
                run_3x3_strip(layer, own, &at, place);
            } else {
                run_any_strip(layer, own, &at, place);
            }
            at.start += at.bytes;
            in_period = in_period + 1 < strips ? in_period + 1 : 0;
        }
    }
}
