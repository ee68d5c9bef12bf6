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

/* With BAND, a segment is a strip of that many rows, and an item walks down one vector's columns.
 * So it need only once load what depends on them. Rows are then aligned, and only the last has an
 * edge. */
#ifdef BAND
#define OWN_COLUMN(part) ((part).begin + (part).member * LANES)
#define MAPPING_OF(part, from, to) \
    band_at(from, to, (part).row * BAND * row_length + OWN_COLUMN(part), row_length, elements)

INLINE mapping band_at(__global const FROM *from, __global TO *to, long start, long row_length,
                       long elements) {
    const int left = (int)clamp(elements - start, 0l, BAND * row_length), step = (int)row_length;
    span walk = {.last = left, .end = left, .stride = step, .has_edges = true};
    if (left < BAND * step && left % step < LANES) walk.last -= left % step;
    const mapping made = {from + start, to + start, walk};
    return made;
}
#else
#define MAPPING_OF(part, from, to) \
    {(from) + (part).row * row_length + (part).begin, \
     (to) + (part).row * row_length + (part).begin, \
     SPAN_OF(part, (from) + (part).row * row_length, (to) + (part).row * row_length, \
             min(row_length, elements - (part).row * row_length), row_length)}
#endif

/* These write `result`, an expression of `values` and `at`, and at the edges of `count` too. */
#define MAP_BODY(piece, result) \
    WITH_BODY(FROM, held, at, (piece).from, (piece).walk, { \
        const VECTOR(FROM) values = held.lanes; \
        PUT(TO)((piece).to + at, result, bypasses_caches); \
    })
#define MAP_EDGES(piece, result) \
    FOR_EACH_EDGE (at, count, (piece).walk) { \
        const VECTOR(FROM) values = READ(FROM)((piece).from + at, count); \
        WRITE(TO)((piece).to + at, count, result); \
    }
#define MAP_WHOLE(piece, result) \
    MAP_BODY(piece, result) \
    MAP_EDGES(piece, result)
