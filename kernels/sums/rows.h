/* Sums of rows. A variant defines `running_sum`, and for 16 codes at a time
 *     running_sum add_codes(running_sum, VECTOR(STORED(CODE)));  int total_of(running_sum); */
#pragma once
#include "common/reduction.h"
#include "common/vectors.h"

#define PLUS(a, b) ((a) + (b))
DEFINE_TEAM_REDUCTION(team_sum, int, PLUS)

KERNEL run(INPUT(STORED(CODE), a), OUTPUT(int, partials), ROW_REDUCTION, SEGMENTS) {
    __local int scratch[GROUP];
    const segment part = THIS_SEGMENT;
    __global const STORED(CODE) *row = TENSOR(a) + part.row * full_length;
    running_sum running = 0;
    FOR_EACH_STEP (at, part)
        running = add_codes(running, READ(STORED(CODE))(row + at, part.end - at));
    const int sum = team_sum(part, total_of(running), scratch);
    if (leads(part)) TENSOR(partials)[part.index] = sum;
}
