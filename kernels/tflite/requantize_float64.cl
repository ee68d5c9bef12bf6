/* Rounds twice: the product to float64, and that to an integer with ties away from zero. */
#include "common/segments.h"
#include "tflite/float64.h"

KERNEL run(INPUT(int, acc), INPUT(ulong, scale_bits), OUTPUT(uchar, codes), long zero_point,
           long low, long high, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (at, seg) {
        const int sum = TENSOR(acc)[seg.row * row_length + at];
        const binary_float scale = binary_of_ulong(TENSOR(scale_bits)[at]);
        const long steps = (long)((fixed_point(float64_product(abs(sum), scale), 1) + 1) >> 1);
        const long code = zero_point + (sum < 0 ? -steps : steps);
        TENSOR(codes)[seg.row * row_length + at] = (uchar)min(max(code, low), high);
    }
}
