/* Each segment's amax, over `levels`. */
#include "common/reduction.h"
#include "reduce/amax.h"

KERNEL run(INPUT(STORED(FLOAT), x), INPUT(float, smoothing), long levels, OUTPUT(float, partials),
           ROW_REDUCTION, STREAMS) {
    __local uint scratch[GROUP];
    FOR_EACH_SEGMENT (seg) {
        __global const STORED(FLOAT) *row = TENSOR(x) + seg.row * full_length;
        __global const float *divisors = DIVISORS_AT(TENSOR(smoothing), seg.begin);
        const span walk = SPAN_OF(seg, row, row, row_length, row_length);
        running_amax found = amax_of_body(row + seg.begin, divisors, walk);
        FOR_EACH_EDGE (at, count, walk)
            found = raised_at(found, row + seg.begin, divisors, at, count);
        const float greatest = as_float(team_max(seg, bits_of(found), scratch));
        if (leads(seg)) TENSOR(partials)[seg.index] = divide(greatest, (float)(int)levels);
    }
}
