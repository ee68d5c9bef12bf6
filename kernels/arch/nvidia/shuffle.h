/* The lanes of a warp read each other's registers. All of them must take part. */
#pragma once
#include "common/types.h"

INLINE int shfl_idx(int value, int lane) {
    int found;
    __asm__ volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=r"(found) : "r"(value), "r"(lane));
    return found;
}

/* From the lane whose number differs from this one's in the bits of `mask`. */
INLINE uint shfl_bfly(uint value, int mask) {
    __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(mask));
    return value;
}

/* The greatest of the warp's values, from sm_80 on. */
INLINE uint redux_max(uint value) {
    __asm__ volatile("redux.sync.max.u32 %0, %0, -1;" : "+r"(value));
    return value;
}

INLINE bool vote_any(int value) {
    int found;
    __asm__ volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; vote.sync.any.pred p, p, -1; "
                     "selp.b32 %0, 1, 0, p; }"
                     : "=r"(found)
                     : "r"(value));
    return found;
}
