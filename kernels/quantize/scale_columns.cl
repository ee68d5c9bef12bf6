/* x's rows have `width` values. Zeros fill the rest of the result's. */
#include "common/segments.h"
#include "quantize/smoothing.h"

KERNEL run(INPUT(STORED(FLOAT), x), OUTPUT(STORED(RESULT), result), INPUT(float, factors),
           long divides, long width, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    __global const STORED(FLOAT) *row = TENSOR(x) + seg.row * width;
    FOR_EACH_STEP (at, seg) {
        floatv floats = load_smoothed(row, divides ? TENSOR(factors) : 0, at, width - at);
        if (!divides && factors_buffer) floats *= read_float(TENSOR(factors) + at, width - at);
        STORE_FLOATS(RESULT, TENSOR(result) + seg.row * row_length + at, seg.end - at, floats);
    }
}
