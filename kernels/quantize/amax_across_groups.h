/* amax across work-groups. A row that is too long for one group's registers is held by several, a
 * segment each. They tell each other their amax, so that the row is read only once.
 *
 * Each posts it in a word of its own, which starts as zero. Nothing promises that the others are
 * running, so an item waits only so long for a word, and then reads that segment itself. */
#pragma once
#include "reduce/amax.h"
#ifdef ON_AMPERE
#include "arch/nvidia/global_memory.h"
#endif

#define PATIENCE 4096 /* looks at a word: about 2 ms, where a few microseconds are usual */

/* Memory would idle while groups wait, so each has L2 fetch what a later one will
 * read. `left` elements lie from `from` to the tensor's end. */
#define SEGMENTS_AHEAD 128
INLINE void fetch_later_segment(segment seg, __global const STORED(FLOAT) *from, long left,
                                long segment_length) {
#ifdef ON_AMPERE
    const long start = SEGMENTS_AHEAD * segment_length;
    if (start + segment_length > left) return;
    UNROLLED for (int line = 0; line < HELD_VECTORS * 16 / 128; line++) {
        const ulong at = (ulong)(from + start) + (line * GROUP + seg.member) * 128;
        prefetch_global_l2((__global const void *)at);
    }
#endif
}

/* The whole group must call it, as one team. */
INLINE uint amax_across_groups(segment seg, uint own, volatile __global uint *posted,
                               long row_segments, long segment_length,
                               __global const STORED(FLOAT) *row, __global const float *divisors,
                               long width, __local uint *scratch) {
    if (leads(seg)) posted[seg.index] = own | SIGN_BIT;
    for (long other = seg.member; other < row_segments; other += seg.team) {
        uint told = other * segment_length == seg.begin ? SIGN_BIT : 0;
        NOT_UNROLLED for (int look = 0; look < PATIENCE && !told; look++)
            told = posted[seg.row * row_segments + other];
        if (!told) {
            const long end = min((other + 1) * segment_length + WIDEST_ALIGNMENT, width);
            running_amax found = 0;
            NOT_UNROLLED for (long at = other * segment_length; at < end; at += LANES)
                found = raised_at(found, row, divisors, at, end - at);
            told = bits_of(found);
        }
        own = max(own, told & ~SIGN_BIT);
    }
    return team_max(seg, own, scratch);
}
