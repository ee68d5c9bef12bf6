/* The kernel's side of csrc/ops/reduce/reduction.h. */
#pragma once
#include "common/segments.h"

#define ROW_REDUCTION long full_length

/* A segment stands for a tile: its row is `tile_height` rows of one matrix, and it has some of
 * their columns. Each item keeps VECTORS running vectors, so that a CPU reads whole cache lines. */
#define COLUMN_REDUCTION long full_height, long height, long tile_height, long tiles_down
#define FOR_EACH_MATRIX_ROW(row, seg) \
    for (long row = (seg).row / tiles_down * full_height + (seg).row % tiles_down * tile_height, \
              row##_end = row + min(tile_height, height - (seg).row % tiles_down * tile_height); \
         row < row##_end; row++)
#define FOR_EACH_VECTOR(vector, at, seg) \
    for (long vector = 0, at = (seg).begin + (seg).member * LANES; \
         vector < VECTORS && at < (seg).end; vector++, at += (seg).team * LANES)

/* Visits the indices of one output's partials. */
#define FOLD long before, long count, long after
#define FOR_EACH_PARTIAL(index, output) \
    for (long slab = 0, start = (output / count * before * count + output % count) * after; \
         slab < before; slab++, start += count * after) \
        for (long index = start; index < start + after; index++)
