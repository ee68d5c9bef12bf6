/* How the strips of a depthwise layer read x and write the result. chain/descriptor.h has the
 * words.
 *
 * For one tap, a strip's line of x is made of *runs*: one if the stride is 1, and otherwise one for
 * each of its pixels. They are merged over a line of x's zero point, and what lies left or right of
 * the image is in no run, so a border costs no more than any other strip. */
#pragma once
#include "chain/stage.h"
#include "common/whole_vectors.h"

typedef struct {
    byte_mask bytes;
    long offset; /* of the whole line, within a row of x */
} run_of_bytes;

typedef run_of_bytes tap_runs[CLQ_DEPTHWISE_RUNS];

/* A band of one strip. */
typedef struct {
    __global const uchar *x;
    int x_rows, x_row_bytes;
    int row, rows;    /* of the result */
    int start, bytes; /* within a row of the result */
    int column, in_period;
    columns_row columns;
} strip;

INLINE int row_bytes_of(clq_image image) { return image.width * image.channels; }

INLINE void measure_strip(layer_row layer, const share *own, strip *at) {
    const int left = layer->depthwise.period - at->in_period * LINE;
    at->bytes = min(min(LINE, left), row_bytes_of(layer->result) - at->start);
    at->columns = (columns_row)(own->constants + CLQ_TABLE_BYTES +
                                at->in_period * layer->depthwise.strip_constants);
}

/* Of the band that starts at this row. No last band is much shorter than the others. */
INLINE strip first_strip(layer_row layer, const share *own, int row) {
    const int left = own->end_row - row, band = layer->depthwise.band;
    strip at = {own->x, layer->x.height, row_bytes_of(layer->x), row,
                left <= band ? left : min(band, left - left / 2)};
    at.column = own->first_column;
    if (at.column) {
        const int periods = at.column / layer->depthwise.period_strips;
        at.in_period = at.column - periods * layer->depthwise.period_strips;
        at.start = periods * layer->depthwise.period + at.in_period * LINE;
    }
    measure_strip(layer, own, &at);
    return at;
}

INLINE strip next_strip(layer_row layer, const share *own, strip at) {
    if (++at.column == own->end_column) return first_strip(layer, own, at.row + at.rows);
    at.start += at.bytes;
    at.in_period = at.in_period + 1 < layer->depthwise.period_strips ? at.in_period + 1 : 0;
    measure_strip(layer, own, &at);
    return at;
}

/* A share's columns are strips. */
#define FOR_EACH_STRIP(at, layer, own) \
    NOT_UNROLLED for (strip at = first_strip(layer, own, (own)->first_row); at.rows; \
                      at = next_strip(layer, own, at))

/* The first row of x that a strip reads, which may be above the image. */
INLINE int top_of(layer_row layer, const strip *at) {
    return at->row * layer->taps.stride[0] - layer->taps.before[0];
}

INLINE int place_in_result(layer_row layer, const strip *at) {
    return at->row * row_bytes_of(layer->result) + at->start;
}

/* Gives the count of each tap's runs. Taps beyond the filter weigh 0, and may read anything. */
INLINE int find_runs(layer_row layer, const strip *at, int stride, tap_runs *runs, int taps) {
    const int channels = layer->x.channels, skipped = stride - 1;
    const int step = layer->taps.dilation[1] * channels;
    const int first_pixel = skipped ? (uint)at->start / (uint)channels : 0;
    int offset = at->start + (first_pixel * skipped - layer->taps.before[1]) * channels;
    int first = 0, end = skipped ? (first_pixel + 1) * channels - at->start : LINE, count = 0;
    do {
        for (int tap = 0; tap < taps; tap++) {
            const int own = clamp(offset + tap * step, -LINE, at->x_row_bytes);
            const run_of_bytes found = {
                bytes_between(max(first, -own), min(min(end, LINE), at->x_row_bytes - own)), own};
            runs[tap][count] = found;
        }
        count++;
        first = end;
        end += channels;
        offset += skipped * channels;
    } while (skipped && first < at->bytes);
    return count;
}

enum { MOST_TAPS_READ = 5 };

/* What reads some neighbouring taps. The first runs are apart, to stay in registers. */
typedef struct {
    int taps, run_count;
    run_of_bytes leading[MOST_TAPS_READ];
    const tap_runs *runs;
    line padding;
} word_reader;

INLINE word_reader reader_of(layer_row layer, const tap_runs *runs, int taps, int run_count) {
    word_reader reader = {taps, run_count, .runs = runs, line_of_byte(layer->x_zero_point)};
    UNROLLED for (int i = 0; i < MOST_TAPS_READ; i++) {
        if (i < taps) reader.leading[i] = runs[i][0];
    }
    return reader;
}

/* Their lines in one row of x. */
INLINE void read_taps(line taps[MOST_TAPS_READ], const word_reader *from, const strip *at,
                      int row) {
    UNROLLED for (int i = 0; i < MOST_TAPS_READ; i++)
        taps[i] = from->padding;
    if (__builtin_expect((uint)row >= (uint)at->x_rows, 0)) return;
    __global const uchar *bytes = at->x + row * at->x_row_bytes;
    /* A band has more rows than a processor follows by itself. */
    FETCH_EARLY(bytes + from->leading[from->taps - 1].offset, 4 * LINE);
    UNROLLED for (int i = 0; i < MOST_TAPS_READ; i++) {
        const run_of_bytes run = from->leading[i];
        if (i < from->taps) taps[i] = merged(taps[i], run.bytes, bytes + run.offset);
    }
    NOT_UNROLLED for (int each = 1; each < from->run_count; each++) {
        UNROLLED for (int i = 0; i < MOST_TAPS_READ; i++) {
            if (i >= from->taps) continue;
            const run_of_bytes run = from->runs[i][each];
            taps[i] = merged(taps[i], run.bytes, bytes + run.offset);
        }
    }
}

/* `sums` has four quarters for each of the strip's rows. */
static __attribute__((noinline)) void finish_strip(layer_row layer, const share *own,
                                                   columns_row first, int place, int rows,
                                                   int bytes, const int16 *sums) {
    const int step = row_bytes_of(layer->result);
    const columns_row columns[4] = {first, first + 1, first + 2, first + 3};
    __global uchar *result = own->result + place;
    if (has_plain_stage(layer)) {
        const line_stage stage = plain_stage_of(layer);
        quarter_scales scale[4];
        FOR_EACH_QUARTER (i) scale[i] = first[i].scale;
        NOT_UNROLLED for (int row = 0; row < rows; row++, result += step) {
            FETCH_EARLY(result, 2 * LINE);
            write_up_to(result, bytes, half_even_line(stage, sums + 4 * row, scale));
        }
        return;
    }
    line others[CLQ_DEPTHWISE_TALLEST_BAND], codes[CLQ_DEPTHWISE_TALLEST_BAND];
    NOT_UNROLLED for (int row = 0; layer->stage.combines && row < rows; row++)
        others[row] = read_line(own->other + place + row * step);
    finish_lines(layer, own->constants, sums, columns, true, others, codes, rows);
    NOT_UNROLLED for (int row = 0; row < rows; row++)
        write_up_to(result + row * step, bytes, codes[row]);
}
