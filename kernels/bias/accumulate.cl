/* float32 has over twice float16's precision, so summing in it and rounding again gives the
 * correctly rounded float16 sum. */
#include "common/segments.h"
#include "common/vectors.h"

KERNEL run(OUTPUT(STORED(REAL), accum), INPUT(STORED(REAL), biases), SEGMENTS) {
    const segment part = THIS_SEGMENT;
    __global STORED(REAL) *row = TENSOR(accum) + part.row * row_length;
    FOR_EACH_STEP (at, part) {
        const long count = part.end - at;
        const floatv sums =
            LOAD_REALS(REAL, row + at, count) + LOAD_REALS(REAL, TENSOR(biases) + at, count);
        STORE_REALS(REAL, row + at, count, sums);
    }
}
