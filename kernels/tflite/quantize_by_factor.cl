#include "common/rounding.h"
#include "common/segments.h"
#include "quantize/strays.h"

KERNEL run(INPUT(float, x), float factor, OUTPUT(uchar, codes), long zero_point, long low,
           long high, float2 strays, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (at, seg) {
        const floatv floats = read_float(TENSOR(x) + at, seg.end - at);
        const intv steps = round_half_even(tamed(floats * factor, floats, strays));
        STORE_CODES(dtype_uint8, TENSOR(codes) + at, seg.end - at,
                    clamp_codes(steps + (int)zero_point, (int)low, (int)high));
    }
}
