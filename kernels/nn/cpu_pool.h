/* Max and average pools, and the mean, as a layer of a chain. Padding takes no part. */
#pragma once
#include "chain/stage.h"
#include "nn/averages.h"

/* The part of a window that is within the image. Steps are in bytes. */
typedef struct {
    __global const uchar *corner;
    int height, width;
    long row_step, pixel_step;
} pool_window;

INLINE line greatest_line(pool_window over, line_stage limits) {
    line greatest = line_of_byte(limits.low);
    NOT_UNROLLED for (int y = 0; y < over.height; y++, over.corner += over.row_step) {
        NOT_UNROLLED for (int x = 0; x < over.width; x++)
            greatest = greater_bytes(greatest, read_line(over.corner + x * over.pixel_step));
    }
    return ~greater_bytes(~greatest, ~line_of_byte(limits.high));
}

INLINE line average_line(layer_row layer, pool_window over, line_stage limits) {
    const int area = over.height * over.width, sign_bit = limits.zero_point;
    int16 sums[4], codes[4];
    FOR_EACH_QUARTER (i) sums[i] = -sign_bit * area;
    NOT_UNROLLED for (int y = 0; y < over.height; y++, over.corner += over.row_step) {
        NOT_UNROLLED for (int x = 0; x < over.width; x++) {
            widen_line(codes, read_line(over.corner + x * over.pixel_step));
            FOR_EACH_QUARTER (i) sums[i] += codes[i];
        }
    }
    if (layer->pool.method == CLQ_AVERAGE_POOL) {
        FOR_EACH_QUARTER (i) codes[i] = quotient_ties_away(sums[i], area);
    } else {
        const int4 fixed = vload4(0, layer->pool.fixed);
        const float2 floating = vload2(0, layer->pool.floating);
        FOR_EACH_QUARTER (i) codes[i] = mean_codes(sums[i], fixed, floating);
    }
    return packed_codes(limits, codes, false);
}

static __attribute__((noinline)) void run_pool(layer_row layer, const share *own) {
    const clq_taps taps = layer->taps;
    const clq_image image = layer->x;
    const line_stage limits = flipped_stage(layer, 0);
    const line flips = line_of_byte(layer->flip);
    const int width = layer->result.width, channels = image.channels;
    int y = own->first_row / width, x = own->first_row % width;
    NOT_UNROLLED for (int pixel = own->first_row; pixel < own->end_row; pixel++) {
        const int top = y * taps.stride[0] - taps.before[0];
        const int left = x * taps.stride[1] - taps.before[1];
        pool_window over = {own->x + (max(top, 0) * image.width + max(left, 0)) * channels +
                                own->first_column * LINE,
                            min(top + taps.size[0], image.height) - max(top, 0),
                            min(left + taps.size[1], image.width) - max(left, 0),
                            image.width * channels, channels};
        NOT_UNROLLED for (int at = own->first_column * LINE; at < own->end_column * LINE;
                          at += LINE, over.corner += LINE) {
            const line codes = layer->pool.method == CLQ_MAX_POOL
                                   ? greatest_line(over, limits)
                                   : average_line(layer, over, limits);
            write_up_to(own->result + pixel * channels + at, channels - at, codes ^ flips);
        }
        x = x + 1 < width ? x + 1 : 0;
        y += x == 0;
    }
}
