/* The kernel's side of csrc/plan/streams.h.
 *
 * A segment has a body and edges. Its body is whole, aligned vectors, which need no tests. Its
 * edges are what lies before and after, and go through READ and WRITE. A row's segments are all
 * moved along by its misalignment, so only its first and last have edges. */
#pragma once
#include "common/segments.h"
#include "common/whole_vectors.h"

#define BATCH (ON_CPU ? 1 : 4) /* CLQ_STREAM_BATCH */

/* Places count from the segment's `begin`. The body is from `first` to `last`. */
typedef struct {
    int begin, first, last, end;
    int own, stride; /* this item's place in a step of its team, and the length of that step */
    bool has_edges;
    bool overlaps; /* an edge is then a whole vector, which repeats some of the body */
} span;

/* The host may know that rows are whole, aligned vectors. */
#ifndef ALIGNED
#define ALIGNED 0
#endif

#define WIDEST_ALIGNMENT 32 /* elements */

/* The elements of a row that come before an aligned one. A long row is aligned to whole sectors. */
#define HEAD_OF(row) \
    (int)(-(size_t)(row) / sizeof *(row) & \
          (ON_CPU ? (bypasses_caches ? 16 / sizeof *(row) - 1 : 0) \
                  : (row_segments > 1 ? WIDEST_ALIGNMENT : LANES) - 1))

/* Only the first `readable` elements of the row can be in a body. */
INLINE span make_span(segment seg, long length, long readable, int head) {
    const int left = seg.exists ? (int)clamp(length - seg.begin, 0l, (long)INT_MAX) : 0;
    span made;
    made.first = min(head, left);
    made.begin = seg.begin ? made.first : 0;
    made.end = min((int)(seg.end - seg.begin) + head, left);
    const long whole = min(readable - seg.begin, (long)made.end) - made.first;
    made.last = made.first + ((int)max(whole, 0l) & -LANES);
    made.has_edges = !ALIGNED;
    if (ALIGNED) {
        made.begin = made.first = 0;
        made.last = made.end = (int)(seg.end - seg.begin);
    }
    made.own = seg.member * LANES;
    made.stride = seg.team * LANES;
    made.overlaps = ON_CPU && GROUP == 1 && made.end - made.begin >= LANES;
    return made;
}

/* `from` and `to` are the starts of rows. If a GPU cannot align both, there is no body. */
#define SPAN_OF(seg, from, to, length, readable) \
    make_span(seg, length, \
              ON_CPU || (size_t)((from) + HEAD_OF(to)) % (LANES * sizeof *(from)) == 0 ? readable \
                                                                                       : 0, \
              HEAD_OF(to))

/* For values that need the care which edges get. */
INLINE void give_up_body(span *walk) {
    walk->last = walk->first;
    walk->has_edges = true;
}

INLINE bool find_edge(span walk, int step, int *at, int *count) {
    const int head = (walk.first - walk.begin + LANES - 1) & -LANES;
    *at = step < head ? walk.begin + step : walk.last + step - head;
    *count = (step < head ? walk.first : walk.end) - *at;
    if (!walk.has_edges || *count <= 0) return false;
    if (walk.overlaps) {
        *at = min(*at, walk.end - LANES);
        *count = LANES;
    }
    return true;
}

/* `count` elements are left in the edge. */
#define FOR_EACH_EDGE(at, count, walk) \
    NOT_UNROLLED for (int step = (walk).own, at, count; find_edge(walk, step, &at, &count); \
                      step += (walk).stride)

/* The places of `size` of this item's vectors, from `start` on. They may lie beyond the body. */
#define FOR_EACH_HELD(nth, at, size, start, walk) \
    UNROLLED_ON_GPUS for (int nth = 0, at = (start); nth < (size); nth++, at += (walk).stride)

/* Runs the statement for each of this item's vectors of the body. */
#define WITH_BODY(type, held, at, from, walk, statement) \
    NOT_UNROLLED for (int start = (walk).first + (walk).own; start < (walk).last; \
                      start += BATCH * (walk).stride) { \
        HELD(type) batch[BATCH]; \
        FETCH_EARLY((from) + start, AHEAD); \
        FOR_EACH_HELD (nth, at, BATCH, start, walk) \
            batch[nth] = HOLD(type)((from) + at, at < (walk).last); \
        FOR_EACH_HELD (nth, at, BATCH, start, walk) { \
            const HELD(type) held = batch[nth]; \
            if (nth == 0 || at < (walk).last) statement; \
        } \
    }
