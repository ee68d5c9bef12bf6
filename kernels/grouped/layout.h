/* The operands of the grouped product, for M rows of x, N outputs and a depth of K.
 *
 * Each output's codes are packed along k as common/formats.h describes, and the padding holds the
 * code 0. There are two orders of the words:
 *   columns, for GPUs: [N][words]. An output's chunks are contiguous, and K is padded to 128.
 *   panels, for CPUs:  [N / 16][words][16]. N is padded to 16, and K to 32.
 *
 * Scales are float32 [groups][N] and zero points are int8 [groups][N], with no padding and nothing
 * added. Either may be null, for ones or for zeros. Scales that are bytes, E8M0 or E4M3, lie four
 * groups to a word, from its lowest bits on: [groups / 4][N], with zeros after the last group.
 *
 * x is [M][K padded with zeros to 128], and its rows start on multiples of 16 bytes. */
#pragma once
#include "common/formats.h"

#define PANEL 16

/* In either order: columns are panels of one. */
INLINE long word_index(long column, long word, long column_words, int panel_log2) {
    const long panel = column >> panel_log2;
    return ((panel * column_words + word) << panel_log2) + column - (panel << panel_log2);
}

/* What pack.cl and unpack.cl know of a layout. */
#define LAYOUT long depth, long columns, long column_words, long panel_log2
