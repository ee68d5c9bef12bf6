/* The kernel's side of csrc/plan/segments.h: which piece of which row is this item's team on. */
#pragma once
#include "common/types.h"

#define SEGMENTS \
    long first_segment, long end_segment, long row_length, long piece_length, long row_pieces, \
        long team_log2
#define THIS_SEGMENT \
    find_segment(first_segment, end_segment, row_length, piece_length, row_pieces, (int)team_log2)

typedef struct {
    long index, row;
    long begin, end; /* within the row */
    int member, team;
    bool exists; /* if not, it is empty: the last group's spare teams must still reach barriers */
} segment;

INLINE segment find_segment(long first, long end, long length, long piece, long pieces,
                            int team_log2) {
    segment found;
    found.team = GROUP == 1 ? 1 : 1 << team_log2;
    found.member = (int)get_local_id(0) & (found.team - 1);
    found.index = first + (((long)get_group_id(0) * GROUP + (long)get_local_id(0)) >> team_log2);
    found.exists = found.index < end;
    if (!found.exists) found.index = first;
    found.row = pieces == 1 ? found.index : found.index / pieces;
    found.begin = (found.index - found.row * pieces) * piece;
    found.end = found.exists ? min(found.begin + piece, length) : found.begin;
    return found;
}

/* This item's share, LANES elements at a time. `part.end - at` of them are left. */
#define FOR_EACH_STEP(at, part) \
    for (long at = (part).begin + (part).member * LANES; at < (part).end; at += (part).team * LANES)

INLINE bool leads(segment part) { return part.exists && part.member == 0; }

/* Defines name(part, value, scratch), which gives every member its team's combined value.
 * The whole group must call it, with GROUP values of scratch. */
#if GROUP == 1
#define DEFINE_TEAM_REDUCTION(name, type, combine) \
    INLINE type name(segment part, type value, __local type *scratch) { return value; }
#else
#define DEFINE_TEAM_REDUCTION(name, type, combine) \
    INLINE type name(segment part, type value, __local type *scratch) { \
        const int self = (int)get_local_id(0); \
        scratch[self] = value; \
        barrier(CLK_LOCAL_MEM_FENCE); \
        for (int distance = part.team / 2; distance > 0; distance /= 2) { \
            if (part.member < distance) { \
                scratch[self] = combine(scratch[self], scratch[self + distance]); \
            } \
            barrier(CLK_LOCAL_MEM_FENCE); \
        } \
        return scratch[self - part.member]; \
    }
#endif
