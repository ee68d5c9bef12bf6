/* Sums of rows. A variant defines `running_sum`, and for 16 codes at a time
 *     running_sum add_codes(running_sum, VECTOR(STORED(CODE)));  int total_of(running_sum); */
#pragma once
#include "common/reduction.h"
#include "common/streams.h"

DEFINE_TEAM_REDUCTION(team_sum, int, PLUS)

/* The `count` codes before `end`, out of a whole vector. */
INLINE VECTOR(STORED(CODE)) last_codes(__global const STORED(CODE) *end, int count) {
    const char16 places = (char16)(16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1);
    return VLOAD(0, end - LANES) & AS(STORED(CODE))(places <= (char16)((char)count));
}

KERNEL run(INPUT(STORED(CODE), a), OUTPUT(int, partials), ROW_REDUCTION, STREAMS) {
    __local int scratch[GROUP];
    FOR_EACH_SEGMENT (seg) {
        __global const STORED(CODE) *row = TENSOR(a) + seg.row * full_length;
        const span walk = SPAN_OF(seg, row, row, row_length, row_length);
        row += seg.begin;
        running_sum running = 0;
        WITH_BODY(STORED(CODE), held, at, row, walk, running = add_codes(running, held.lanes));
        if (walk.overlaps) {
            if (walk.last < walk.end)
                running = add_codes(running, last_codes(row + walk.end, walk.end - walk.last));
        } else {
            FOR_EACH_EDGE (at, count, walk)
                running = add_codes(running, READ(STORED(CODE))(row + at, count));
        }
        const int sum = team_sum(seg, total_of(running), scratch);
        if (leads(seg)) TENSOR(partials)[seg.index] = sum;
    }
}
