#include "common/reduction.h"
#include "reduce/range.h"

DEFINE_TEAM_REDUCTION(team_range, uint2, max)

KERNEL run(INPUT(STORED(FLOAT), x), OUTPUT(uint2, partials), ROW_REDUCTION, STREAMS) {
    __local uint2 scratch[GROUP];
    FOR_EACH_SEGMENT (seg) {
        __global const STORED(FLOAT) *row = TENSOR(x) + seg.row * full_length;
        ranges running = empty_ranges();
        FOR_EACH_STEP (at, seg) widen_ranges(&running, LOAD_FLOATS(FLOAT, row + at, seg.end - at));
        const uint2 own =
            (uint2)(max_of_lanes(running.below) & ~SIGN_BIT, max_of_lanes(AS(uint)(running.above)));
        const uint2 range = team_range(seg, own, scratch);
        if (leads(seg)) TENSOR(partials)[seg.index] = range;
    }
}
