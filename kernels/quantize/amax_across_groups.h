/* The groups that hold the pieces of a row tell each other their peaks, so it is read only once.
 *
 * Each has a slot, which starts as zero. Nothing promises that the others are running, so an item
 * waits only so long for a slot, and then reads that piece itself. */
#pragma once
#include "reduce/amax.h"

#define PATIENCE 4096 /* looks at a slot: about 2 ms, where a few microseconds are usual */

/* Memory would idle while groups wait, so each has the second cache fetch what a later one will
 * read. `left` elements lie from `from` to the tensor's end. */
#define PIECES_AHEAD 128
INLINE void fetch_later_piece(segment part, __global const STORED(FLOAT) *from, long left,
                              long piece_length) {
#ifdef ON_AMPERE
    const long start = PIECES_AHEAD * piece_length;
    if (start + piece_length > left) return;
    UNROLLED for (int line = 0; line < HELD_VECTORS * 16 / 128; line++) {
        const ulong at = (ulong)(from + start) + (line * GROUP + part.member) * 128;
        __asm__ volatile("prefetch.global.L2 [%0];" ::"l"(at));
    }
#endif
}

/* The whole group must call it, as one team. */
INLINE uint traded_peak(segment part, uint own, volatile __global uint *slots, long pieces,
                        long piece_length, __global const STORED(FLOAT) *row,
                        __global const float *divisors, long width, __local uint *scratch) {
    if (leads(part)) slots[part.index] = own | SIGN_BIT;
    for (long piece = part.member; piece < pieces; piece += part.team) {
        uint told = piece * piece_length == part.begin ? SIGN_BIT : 0;
        NOT_UNROLLED for (int look = 0; look < PATIENCE && !told; look++)
            told = slots[part.row * pieces + piece];
        if (!told) {
            const long end = min((piece + 1) * piece_length + WIDEST_ALIGNMENT, width);
            peak found = 0;
            NOT_UNROLLED for (long at = piece * piece_length; at < end; at += LANES)
                found = raised_at(found, row, divisors, at, end - at);
            told = bits_of(found);
        }
        own = max(own, told & ~SIGN_BIT);
    }
    return team_max(part, own, scratch);
}
