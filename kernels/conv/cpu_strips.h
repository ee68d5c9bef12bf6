/* How a strip of a depthwise layer reads x. chain/descriptor.h has the words.
 *
 * For one tap, a strip's line of x is made of *runs*: one if the stride is 1, and otherwise one for
 * each of its pixels. They are merged over a line of x's zero point, and what lies left or right of
 * the image is in no run, so a border costs no more than any other strip. */
#pragma once
#include "chain/stage.h"

typedef struct {
    byte_mask bytes;
    long offset; /* of the whole line, within a row of x */
} run_of_bytes;

typedef struct {
    __global const uchar *x;
    int x_rows, x_row_bytes;
    int top;          /* the first row of x that it reads, which may be above the image */
    int rows;         /* of the result */
    int start, bytes; /* within a row of the result */
    columns_row columns;
    int run_count;
    run_of_bytes runs[CLQ_DEPTHWISE_WIDEST][CLQ_DEPTHWISE_RUNS];
} strip;

/* For so many taps. Those beyond the filter have weights of 0, and may read anything. */
INLINE void find_runs(layer_row layer, strip *at, int taps) {
    const int channels = layer->x.channels, skipped = layer->taps.stride[1] - 1;
    const int step = layer->taps.dilation[1] * channels;
    const int first_pixel = skipped ? at->start / channels : 0;
    int offset = at->start + (first_pixel * skipped - layer->taps.before[1]) * channels;
    int first = 0, end = skipped ? (first_pixel + 1) * channels - at->start : LINE, count = 0;
    do {
        for (int tap = 0; tap < taps; tap++) {
            const int own = clamp(offset + tap * step, -LINE, at->x_row_bytes);
            const run_of_bytes found = {
                bytes_between(max(first, -own), min(min(end, LINE), at->x_row_bytes - own)), own};
            at->runs[tap][count] = found;
        }
        count++;
        first = end;
        end += channels;
        offset += skipped * channels;
    } while (first < at->bytes);
    at->run_count = count;
}

/* The lines of `count` neighbouring taps, for one row of x. `leading` has each one's first run. */
INLINE void read_taps(line taps[], int count, const strip *at, int first_tap,
                      const run_of_bytes leading[], line padding, int row) {
    UNROLLED for (int i = 0; i < 4; i++) {
        if (i < count) taps[i] = padding;
    }
    if ((uint)row >= (uint)at->x_rows) return;
    __global const uchar *bytes = at->x + (long)row * at->x_row_bytes;
    UNROLLED for (int i = 0; i < 4; i++) {
        if (i < count) taps[i] = merged(padding, leading[i].bytes, bytes + leading[i].offset);
    }
    NOT_UNROLLED for (int run = 1; run < at->run_count; run++) {
        UNROLLED for (int i = 0; i < 4; i++) {
            const run_of_bytes *each = &at->runs[first_tap + min(i, count - 1)][run];
            if (i < count) taps[i] = merged(taps[i], each->bytes, bytes + each->offset);
        }
    }
}
