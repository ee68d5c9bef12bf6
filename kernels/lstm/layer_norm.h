/* The layer normalization of docs/reference/qlstm.md. */
#pragma once
#include "lstm/fixed_point.h"

typedef struct {
    int mean; /* with 10 bits of fraction */
    factor inverse_deviation;
} statistics;

/* The sum of the first `count` lanes, and that of their squares. */
INLINE long2 moments_of(intv values, long count) {
    int lanes[LANES];
    VSTORE(values, 0, lanes);
    long2 moments = 0;
    FOR_EACH_LANE (lane) {
        const int value = lane < count ? lanes[lane] : 0;
        moments += (long2)(value, value * value);
    }
    return moments;
}

INLINE long high_product(long a, long b) { return (a * b + (1L << 30)) >> 31; }

/* Newton's method from 1, with 28 bits of fraction, once the value is between 1/4 and 1. */
INLINE factor inverse_square_root(int value) {
    if (value == 1) return (factor){INT_MAX, 0};
    const int pairs = (clz(value) - 3) >> 1, shift = pairs - 11;
    const int reduced = pairs < 0 ? value >> 2 : value << 2 * pairs;
    const int halved = ((reduced >> 1) + 1) >> 1;
    long x = 1 << 28;
    for (int step = 0; step < 5; step++) {
        const long cube = min(high_product(high_product(x, x), x) * 64, (long)INT_MAX);
        x = (high_product(3 << 27, x) - high_product(halved, cube)) * 8;
    }
    const int root_of_half = 1518500250;
    return (factor){(int)(high_product(x, root_of_half) << max(shift, 0)), min(shift, 0)};
}

INLINE statistics statistics_of(long2 moments, long cells, int fallback_variance) {
    const long mean = moments.x * 1024 / cells;
    const int variance = (int)((moments.y * ((1 << 20) / cells) - mean * mean) >> 20);
    const statistics found = {(int)mean,
                              inverse_square_root(variance > 0 ? variance : fallback_variance)};
    return found;
}

/* With 12 bits of fraction. */
INLINE intv normalized(intv sums, statistics row, intv weights, intv biases, factor by) {
    const intv standard = scaled(sums * 1024 - row.mean, row.inverse_deviation);
    const longv weighted = CONVERT(long)(standard) * CONVERT(long)(weights) + CONVERT(long)(biases);
    const longv rounded = (weighted + 512L + (weighted >> 63)) >> 10; /* ties away from zero */
    by.shift += 12;
    return saturated(scaled(AS(int)(CONVERT(uint)(rounded)), by));
}
