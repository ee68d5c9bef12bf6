/* The kernel's side of csrc/ops/quantize/tiles.h. A team takes a tile, which is a block of a
 * format, or a share of one that is too long for a team. A segment stands for a tile: its row is
 * `tile_rows` rows of one matrix. */
#pragma once
#include "common/streams.h"

#define TILES \
    long matrix_rows, long tile_rows, long tiles_down, long across_log2, long run_length, SEGMENTS

/* The host may give these as constants. 2**ACROSS_LOG2 of a team's members lie along a row. */
#ifndef ONE_ROW
#define ONE_ROW (tile_rows == 1)
#define ACROSS_LOG2 (int)across_log2
#endif

typedef struct {
    segment seg;
    long first, height, width, pitch; /* in elements */
    int own_row, own_column, rows_apart, columns_apart;
} tile;

INLINE tile make_tile(segment seg, bool one_row, long matrix_rows, long tile_rows, long tiles_down,
                      int across_log2, long row_length) {
    long row = seg.row, height = 1;
    if (!one_row) {
        const long matrix = seg.row < tiles_down ? 0 : seg.row / tiles_down;
        const long top = (seg.row - matrix * tiles_down) * tile_rows;
        row = matrix * matrix_rows + top;
        height = min(tile_rows, matrix_rows - top);
    }
    const int across = GROUP == 1 ? 1 : 1 << across_log2;
    const tile made = {seg,
                       row * row_length + seg.begin,
                       height,
                       seg.end - seg.begin,
                       row_length,
                       one_row ? 0 : seg.member >> across_log2,
                       (seg.member & (across - 1)) * LANES,
                       one_row || GROUP == 1 ? 1 : seg.team >> across_log2,
                       across * LANES};
    return made;
}

/* A team takes `run_length` tiles, and neighbouring teams take neighbouring tiles. */
#define TILE_AT(nth, run) \
    make_tile(find_segment((long)GROUP_PLACE *(run) + (nth), first_segment, end_segment, \
                           row_length, segment_length, ROW_SEGMENTS, GROUP == 1 ? 0 : TEAM_LOG2), \
              ONE_ROW, matrix_rows, tile_rows, tiles_down, ACROSS_LOG2, row_length)

/* This item's vectors. `at` is the index of an element, and `count` are left in its row. */
#define FOR_EACH_OWN(at, count, t) \
    NOT_UNROLLED for (long row = (t).own_row; row < (t).height; row += (t).rows_apart) \
        NOT_UNROLLED \
        for (long at = (t).first + row * (t).pitch + (t).own_column, \
                  count = (t).width - (t).own_column; \
             count > 0; at += (t).columns_apart, count -= (t).columns_apart)

/* Where an item's `nth` vector is, if the item has one row or one column of them. */
INLINE bool find_own(tile t, bool one_row, int nth, long *at) {
    const int row = one_row ? 0 : t.own_row + nth * t.rows_apart;
    const int column = t.own_column + (one_row ? nth * t.columns_apart : 0);
    *at = t.first + row * t.pitch + column;
    return row < (int)t.height && column < (int)t.width;
}
