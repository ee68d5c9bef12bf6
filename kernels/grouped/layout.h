/* The operands of the grouped product, for M rows of x, N outputs and a depth of K.
 *
 * Codes are signed, whatever type the user sees. One of 4 bits or fewer is stored as code + 8 in 4
 * bits, and a wider one as code + 128 in 8. The padding holds the code 0.
 *
 * A chunk is 32 consecutive k of one output. With 8 bits it is 32 bytes in order. With 4 it is 16
 * bytes, and byte i holds k = i in its low half and k = i + 16 in its high half. So one mask or one
 * shift turns a 32-bit word into four bytes of consecutive k.
 *
 * There are two orders of the words:
 *   columns, for GPUs: [N][words]. An output's chunks are contiguous, and K is padded to 128.
 *   panels, for CPUs:  [N / 16][words][16]. N is padded to 16, and K to 32.
 *
 * Scales are float32 [groups][N] and zero points are int8 [groups][N], with no padding and nothing
 * added. Either may be null, for ones or for zeros.
 *
 * x is [M][K padded with zeros to 128], and its rows start on multiples of 16 bytes. */
#pragma once
#include "common/types.h"

#define CHUNK 32
#define PANEL 16

INLINE int stored_zero(int bits) { return 1 << (bits - 1); }

/* Where a column has its code for k: in which word, and from which bit on. */
INLINE uint word_of(uint k, int bits) { return bits == 4 ? k / CHUNK * 4 + k / 4 % 4 : k / 4; }
INLINE uint shift_of(uint k, int bits) { return k % 4 * 8 + (bits == 4 ? k / 16 % 2 * 4 : 0); }

/* The k of a word's field, counted from its lowest bits. */
INLINE uint k_of(uint word, uint field, int bits) {
    if (bits == 8) return word * 4 + field;
    return word / 4 * CHUNK + word % 4 * 4 + field / 2 + field % 2 * 16;
}

/* In either order: columns are panels of one. */
INLINE long word_index(long column, long word, long column_words, int panel_log2) {
    const long panel = column >> panel_log2;
    return ((panel * column_words + word) << panel_log2) + column - (panel << panel_log2);
}
