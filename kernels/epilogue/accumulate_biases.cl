/* float32 has over twice float16's precision, so summing in it and rounding again gives the
 * correctly rounded float16 sum. */
#define FROM STORED(FLOAT)
#define TO STORED(FLOAT)
#include "common/maps.h"

INLINE VECTOR(TO) biased(VECTOR(FROM) values, __global const FROM *biases, int count) {
    return NARROW(FLOAT)(WIDEN(FLOAT)(values) + LOAD_FLOATS(FLOAT, biases, count));
}

KERNEL run(OUTPUT(TO, accum), INPUT(FROM, biases), MAPS) {
    FOR_EACH_SEGMENT (seg) {
        mapping work = MAPPING_OF(seg, TENSOR(accum), TENSOR(accum));
        work.walk.overlaps = false; /* no bias may be added twice */
        __global const FROM *biases = TENSOR(biases) + seg.begin;
        MAP_BODY(work, biased(values, biases + at, LANES));
        MAP_EDGES(work, biased(values, biases + at, count));
    }
}
