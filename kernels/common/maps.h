/* For the kernels of clq_plan_map, which first define the stored types FROM and TO. */
#pragma once
#include "common/streams.h"

typedef struct {
    __global const FROM *from;
    __global TO *to;
    span walk;
} mapping;

/* The last row is short if the host has joined rows, and `elements` then tells where it ends. */
#define MAPS long elements, STREAMS

/* With TILE_ROWS, a segment stands for a tile of that many rows, and an item walks down one
 * vector's columns. So it need only once load what depends on them. Rows are then aligned, and only
 * the last has an edge. */
#ifdef TILE_ROWS
#define OWN_COLUMN(seg) ((seg).begin + (seg).member * LANES)
#define MAPPING_OF(seg, from, to) \
    mapping_down_tile(from, to, (seg).row * TILE_ROWS * row_length + OWN_COLUMN(seg), row_length, \
                      elements)

INLINE mapping mapping_down_tile(__global const FROM *from, __global TO *to, long start,
                                 long row_length, long elements) {
    const int left = (int)clamp(elements - start, 0l, TILE_ROWS * row_length),
              step = (int)row_length;
    span walk = {.last = left, .end = left, .stride = step, .has_edges = true};
    if (left < TILE_ROWS * step && left % step < LANES) walk.last -= left % step;
    const mapping made = {from + start, to + start, walk};
    return made;
}
#else
#define MAPPING_OF(seg, from, to) \
    {(from) + (seg).row * row_length + (seg).begin, (to) + (seg).row * row_length + (seg).begin, \
     SPAN_OF(seg, (from) + (seg).row * row_length, (to) + (seg).row * row_length, \
             min(row_length, elements - (seg).row * row_length), row_length)}
#endif

/* These write `result`, an expression of `values` and `at`, and at the edges of `count` too. */
#define MAP_BODY(work, result) \
    WITH_BODY(FROM, held, at, (work).from, (work).walk, { \
        const VECTOR(FROM) values = held.lanes; \
        PUT(TO)((work).to + at, result, bypasses_caches); \
    })
#define MAP_EDGES(work, result) \
    FOR_EACH_EDGE (at, count, (work).walk) { \
        const VECTOR(FROM) values = READ(FROM)((work).from + at, count); \
        WRITE(TO)((work).to + at, count, result); \
    }
#define MAP_WHOLE(work, result) \
    MAP_BODY(work, result) \
    MAP_EDGES(work, result)
