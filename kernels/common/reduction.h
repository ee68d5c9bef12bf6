/* The kernel's side of csrc/ops/reduce/reduction.h. */
#pragma once
#include "common/segments.h"

#define ROW_REDUCTION long full_length

/* A segment's row is one piece of one matrix's height; the segment is a strip of its columns.
 * Each item keeps VECTORS running vectors, so that a CPU reads whole cache lines. */
#define COLUMN_REDUCTION long full_height, long height, long piece_height, long pieces
#define FOR_EACH_MATRIX_ROW(row, part) \
    for (long row = (part).row / pieces * full_height + (part).row % pieces * piece_height, \
              row##_end = row + min(piece_height, height - (part).row % pieces * piece_height); \
         row < row##_end; row++)
#define FOR_EACH_VECTOR(vector, at, part) \
    for (long vector = 0, at = (part).begin + (part).member * LANES; \
         vector < VECTORS && at < (part).end; vector++, at += (part).team * LANES)

/* Visits the indices of one output's partials. */
#define FOLD long before, long count, long after
#define FOR_EACH_PARTIAL(index, output) \
    for (long slab = 0, start = (output / count * before * count + output % count) * after; \
         slab < before; slab++, start += count * after) \
        for (long index = start; index < start + after; index++)
