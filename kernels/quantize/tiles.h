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
#endif
#ifndef ACROSS_LOG2
#define ACROSS_LOG2 (int)across_log2
#endif
#ifndef ROW_LENGTH
#define ROW_LENGTH row_length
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
                       seg.exists ? height : 0,
                       seg.end - seg.begin,
                       row_length,
                       one_row ? 0 : seg.member >> across_log2,
                       (seg.member & (across - 1)) * LANES,
                       one_row || GROUP == 1 ? 1 : seg.team >> across_log2,
                       across * LANES};
    return made;
}

/* A team takes `run` tiles, and neighbouring teams take neighbouring tiles. Unlike `find_segment`,
 * this gives a spare team a place beyond the last, so that a team's places differ by constants. */
INLINE segment segment_of_run(long group, int nth, int run, long first, long end, long length,
                              long step, long per_row, int team_log2) {
    const int teams = GROUP >> team_log2, own = (int)get_local_id(0) >> team_log2;
    const long start = first + group * (run * teams);
    segment found =
        segment_at(start + own + nth * teams, length, per_row == 1 ? length : step, per_row);
    found.team = 1 << team_log2;
    found.member = (int)get_local_id(0) & (found.team - 1);
    found.exists = nth * teams < (int)min(end - start, (long)INT_MAX) - own;
    return found;
}

#define TILE_AT(nth, run) \
    make_tile(segment_of_run((long)GROUP_PLACE, nth, run, first_segment, end_segment, ROW_LENGTH, \
                             segment_length, ROW_SEGMENTS, GROUP == 1 ? 0 : TEAM_LOG2), \
              ONE_ROW, matrix_rows, tile_rows, tiles_down, ACROSS_LOG2, ROW_LENGTH)

/* This item's vectors. `at` is the index of an element, and `count` are left in its row. */
#define FOR_EACH_OWN(at, count, t) \
    NOT_UNROLLED for (long row = (t).own_row; row < (t).height; row += (t).rows_apart) \
        NOT_UNROLLED \
        for (long at = (t).first + row * (t).pitch + (t).own_column, \
                  count = (t).width - (t).own_column; \
             count > 0; at += (t).columns_apart, count -= (t).columns_apart)

/* An item's vectors, if it has one row or one column of them. */
typedef struct {
    long first, apart; /* in elements */
    int room, pace;    /* in columns or in rows */
} own_vectors;

INLINE own_vectors own_vectors_of(tile t, bool one_row) {
    const int columns = (int)t.width - t.own_column;
    const own_vectors along = {t.first + t.own_column, t.columns_apart, t.height ? columns : 0,
                               t.columns_apart};
    const own_vectors down = {along.first + t.own_row * t.pitch, t.rows_apart * t.pitch,
                              columns > 0 ? (int)t.height - t.own_row : 0, t.rows_apart};
    return one_row ? along : down;
}

INLINE bool has_vector(own_vectors own, int nth) { return nth * own.pace < own.room; }
INLINE long vector_at(own_vectors own, int nth) { return own.first + nth * own.apart; }
