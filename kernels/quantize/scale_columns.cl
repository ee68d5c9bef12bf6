/* x's rows have `width` values. Zeros fill the rest of the result's. */
#include "common/segments.h"
#include "quantize/smoothing.h"

KERNEL run(INPUT(STORED(REAL), x), OUTPUT(STORED(RESULT), result), INPUT(float, factors),
           long divides, long width, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    __global const STORED(REAL) *row = TENSOR(x) + part.row * width;
    FOR_EACH_STEP (at, part) {
        floatv reals = load_smoothed(row, divides ? TENSOR(factors) : 0, at, width - at);
        if (!divides && factors_buffer) reals *= read_float(TENSOR(factors) + at, width - at);
        STORE_REALS(RESULT, TENSOR(result) + part.row * row_length + at, part.end - at, reals);
    }
}
