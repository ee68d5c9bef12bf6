/* float32 has over twice float16's precision, so summing in it and rounding again gives the
 * correctly rounded float16 sum. */
#define FROM STORED(FLOAT)
#define TO STORED(FLOAT)
#include "common/maps.h"

INLINE VECTOR(TO) biased(VECTOR(FROM) values, __global const FROM *biases, int count) {
    return NARROW(FLOAT)(WIDEN(FLOAT)(values) + LOAD_FLOATS(FLOAT, biases, count));
}

KERNEL run(OUTPUT(TO, accum), INPUT(FROM, biases), MAPS) {
    FOR_EACH_SEGMENT (part) {
        mapping piece = MAPPING_OF(part, TENSOR(accum), TENSOR(accum));
        piece.walk.overlaps = false; /* no bias may be added twice */
        __global const FROM *biases = TENSOR(biases) + part.begin;
        MAP_BODY(piece, biased(values, biases + at, LANES));
        MAP_EDGES(piece, biased(values, biases + at, count));
    }
}
