/* Each segment's greatest magnitude, over `levels`. */
#include "common/reduction.h"
#include "reduce/amax.h"

KERNEL run(INPUT(STORED(FLOAT), x), INPUT(float, smoothing), long levels, OUTPUT(float, partials),
           ROW_REDUCTION, STREAMS) {
    __local uint scratch[GROUP];
    FOR_EACH_SEGMENT (part) {
        __global const STORED(FLOAT) *row = TENSOR(x) + part.row * full_length;
        __global const float *divisors = DIVISORS_AT(TENSOR(smoothing), part.begin);
        const span walk = SPAN_OF(part, row, row, row_length, row_length);
        peak found = peak_of_body(row + part.begin, divisors, walk);
        FOR_EACH_EDGE (at, count, walk)
            found = raised_at(found, row + part.begin, divisors, at, count);
        const float greatest = as_float(team_max(part, bits_of(found), scratch));
        if (leads(part)) TENSOR(partials)[part.index] = divide(greatest, (float)(int)levels);
    }
}
