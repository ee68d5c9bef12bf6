#include "common/rounding.h"
#include "common/segments.h"

KERNEL run(INPUT(float, x), float factor, OUTPUT(uchar, codes), long zero_point, long low,
           long high, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (at, seg) {
        const intv steps = round_half_even(read_float(TENSOR(x) + at, seg.end - at) * factor);
        STORE_CODES(dtype_uint8, TENSOR(codes) + at, seg.end - at,
                    clamp_codes(steps + (int)zero_point, (int)low, (int)high));
    }
}
