/* The kernel's side of csrc/plan/segments.h: which segment of which row this item's team is on. */
#pragma once
#include "common/types.h"

#define SEGMENTS \
    long first_segment, long end_segment, long row_length, long segment_length, long row_segments, \
        long team_log2
/* The host may give these as constants. */
#ifndef TEAM_LOG2
#define TEAM_LOG2 (int)team_log2
#endif
#ifndef ROW_SEGMENTS
#define ROW_SEGMENTS row_segments
#endif
#ifdef BACKWARDS
#define GROUP_PLACE (get_num_groups(0) - 1 - get_group_id(0))
#else
#define GROUP_PLACE get_group_id(0)
#endif
#define THIS_SEGMENT \
    find_segment((long)GROUP_PLACE, first_segment, end_segment, row_length, segment_length, \
                 ROW_SEGMENTS, TEAM_LOG2)

typedef struct {
    long index, row;
    long begin, end; /* within the row */
    int member, team;
    bool exists; /* if not, it is empty: the last group's spare teams must still reach barriers */
} segment;

/* For a team of one. */
INLINE segment segment_at(long index, long length, long step, long per_row) {
    const long row = per_row == 1 ? index : index < per_row ? 0 : index / per_row;
    const long begin = (index - row * per_row) * step;
    const segment found = {index, row, begin, min(begin + step, length), 0, 1, true};
    return found;
}

INLINE segment find_segment(long group, long first, long end, long length, long step, long per_row,
                            int team_log2) {
    const long index = first + ((group * GROUP + (long)get_local_id(0)) >> team_log2);
    segment found = segment_at(index < end ? index : first, length, step, per_row);
    found.team = GROUP == 1 ? 1 : 1 << team_log2;
    found.member = (int)get_local_id(0) & (found.team - 1);
    found.exists = index < end;
    if (!found.exists) found.end = found.begin;
    return found;
}

/* For the kernels of csrc/plan/streams.h, where an item that is alone takes a run of rows. */
#define STREAMS long run_length, long bypasses_caches, SEGMENTS

#if GROUP == 1
#define FOR_EACH_SEGMENT(seg) \
    const long run_start = first_segment + (long)get_group_id(0) * run_length; \
    const long run_end = min(run_start + run_length, end_segment); \
    for (segment seg = segment_at(run_start, row_length, segment_length, row_segments); \
         seg.index < run_end; seg.index++, seg.row++)
#else
#define FOR_EACH_SEGMENT(seg) const segment seg = THIS_SEGMENT;
#endif

/* This item's share, LANES elements at a time. `seg.end - at` of them are left. */
#define FOR_EACH_STEP(at, seg) \
    for (long at = (seg).begin + (seg).member * LANES; at < (seg).end; at += (seg).team * LANES)

INLINE bool leads(segment seg) { return seg.exists && seg.member == 0; }

/* Defines name(seg, value, scratch), which gives every member its team's combined value.
 * The whole group must call it, with GROUP values of scratch. */
#if GROUP == 1
#define DEFINE_TEAM_REDUCTION(name, type, combine) \
    INLINE type name(segment seg, type value, __local type *scratch) { return value; }
#elif defined(ON_AMPERE) && GROUP >= 32 /* the items of a warp shuffle registers */
#include "arch/nvidia/shuffle.h"
#define DEFINE_TEAM_REDUCTION(name, type, combine) \
    INLINE type name##_in_warp(type value, int items) { \
        UNROLLED for (int distance = 1; distance < 32; distance *= 2) { \
            if (distance >= items) break; \
            union { \
                type whole; \
                uint words[sizeof(type) / 4]; \
            } other = {value}; \
            UNROLLED for (int i = 0; i < sizeof(type) / 4; i++) \
                other.words[i] = shfl_bfly(other.words[i], distance); \
            value = combine(value, other.whole); \
        } \
        return value; \
    } \
    INLINE type name(segment seg, type value, __local type *scratch) { \
        value = name##_in_warp(value, seg.team); \
        if (seg.team <= 32) return value; \
        const int self = (int)get_local_id(0), warps = seg.team / 32; \
        if (self % 32 == 0) scratch[self / 32] = value; \
        barrier(CLK_LOCAL_MEM_FENCE); \
        return name##_in_warp(scratch[(self - seg.member) / 32 + (self & (warps - 1))], warps); \
    }
#else
#define DEFINE_TEAM_REDUCTION(name, type, combine) \
    INLINE type name(segment seg, type value, __local type *scratch) { \
        const int self = (int)get_local_id(0); \
        scratch[self] = value; \
        barrier(CLK_LOCAL_MEM_FENCE); \
        for (int distance = seg.team / 2; distance > 0; distance /= 2) { \
            if (seg.member < distance) { \
                scratch[self] = combine(scratch[self], scratch[self + distance]); \
            } \
            barrier(CLK_LOCAL_MEM_FENCE); \
        } \
        return scratch[self - seg.member]; \
    }
#endif
